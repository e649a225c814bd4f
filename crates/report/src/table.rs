//! A table of text. Columns of figures are set flush right.

use serde::Serialize;

#[derive(Debug, Clone, Serialize)]
pub struct Table {
    pub(crate) columns: Vec<Column>,
    pub(crate) rows: Vec<Vec<String>>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Column {
    pub heading: String,
    pub figures: bool,
}

impl Table {
    pub fn new(headings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let column = |heading: String| Column { heading, figures: false };
        Self { columns: headings.into_iter().map(Into::into).map(column).collect(), rows: vec![] }
    }

    /// An empty or absent cell stands for a figure that is not known.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        let mut row: Vec<String> = cells.into_iter().collect();
        row.resize(self.columns.len(), String::new());
        self.rows.push(row);
    }

    pub(crate) fn trimmed(mut self) -> Option<Self> {
        for index in (0..self.columns.len()).rev() {
            let mut filled = self.rows.iter().map(|row| &row[index]).filter(|c| !c.is_empty());
            if filled.clone().next().is_none() {
                self.columns.remove(index);
                self.rows.iter_mut().for_each(|row| drop(row.remove(index)));
            } else {
                let is_figure = |c: char| c.is_ascii_digit() || "+-<".contains(c);
                self.columns[index].figures =
                    index > 0 && filled.any(|cell| cell.starts_with(is_figure));
            }
        }
        (!self.columns.is_empty()).then_some(self)
    }
}
