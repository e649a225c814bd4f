//! A report as one HTML file.

use minijinja::{Environment, Value, context};
use thiserror::Error;

use crate::Report;
use crate::document::Block;

const STYLE: &str =
    concat!(include_str!("../assets/uplot/uPlot.min.css"), include_str!("../assets/report.css"));
const SCRIPT: &str = concat!(
    "/*\n",
    include_str!("../assets/uplot/LICENSE"),
    "*/\n",
    include_str!("../assets/uplot/uPlot.iife.min.js"),
    include_str!("../assets/report.js")
);

#[derive(Debug, Error)]
#[error("cannot make the report: {0}")]
pub struct RenderError(String);

impl Report {
    pub fn to_html(&self) -> Result<String, RenderError> {
        let blocks = self.sections.iter().flat_map(|section| &section.blocks);
        let charts: Vec<_> = blocks
            .filter_map(|block| if let Block::Chart(chart) = block { Some(chart) } else { None })
            .collect();
        // Inside a script element only `<` can end the data early.
        let charts = serde_json::to_string(&charts)
            .map_err(|error| RenderError(error.to_string()))?
            .replace('<', "\\u003c");
        let page = context! {
            report => self,
            version => env!("CARGO_PKG_VERSION"),
            style => Value::from_safe_string(STYLE.to_owned()),
            script => Value::from_safe_string(SCRIPT.to_owned()),
            charts => Value::from_safe_string(charts),
        };
        // The `.html` in the name turns escaping on.
        Environment::new()
            .render_named_str("report.html", include_str!("../assets/report.html"), page)
            .map_err(|error| RenderError(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use crate::{Axis, Chart, Line, Report, Section, Table};

    #[test]
    fn names_stay_text_on_the_page_and_in_the_terminal() {
        let name = "</script><b>\u{1b}[2J";
        let mut table = Table::new([name]);
        table.row([name.to_owned()]);
        let chart = Chart::new(Axis::Seconds, name).line(Line::new(name, [])).caption(name);
        let section = Section::new(name).table(table).chart(chart).list([name]).note(name);
        let report = Report::new(name, name).figure(name, name.into(), name).section(section);
        assert!(!report.to_html().unwrap().contains("<b>"));
        assert!(!report.to_string().contains('\u{1b}'));
    }
}
