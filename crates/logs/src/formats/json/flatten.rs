//! Turns a JSON tree into flat records.

use std::collections::HashMap;

use super::parse::Node;
use crate::cell::number;
use crate::error::Result;
use crate::formats::exposition::series_fields;
use crate::formats::is_time;
use crate::names::{self, Label, PATH_SEPARATOR, Words};
use crate::table::{Field, Records};

const INHERITED_FIELDS: usize = 32;
/// What a series without a name is called. It passes for power, with a warning.
const UNNAMED: &str = "value";

/// The times and ids that enclosing objects pass down, innermost first.
#[derive(Debug, Clone, Default)]
pub struct Context(Vec<Field>);

impl Context {
    pub fn at(time: &str) -> Self {
        Self::default().with("timestamp", time)
    }

    fn with(&self, name: &str, value: &str) -> Self {
        let own = (!value.is_empty()).then(|| (name.to_owned(), value.to_owned()));
        Self(own.into_iter().chain(self.0.iter().cloned()).take(INHERITED_FIELDS).collect())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Time,
    /// Says whose reading it is, or names a column of a long table.
    Label,
    Other,
}

#[derive(Default)]
pub struct Flattener {
    roles: HashMap<String, Role>,
    documents: usize,
}

/// The lists and objects inside an object that become records of their own.
type Children<'a> = Vec<(String, &'a Node, Option<Field>)>;

impl Flattener {
    pub fn has_begun(&self) -> bool {
        self.documents > 0
    }

    /// `key` is what `node` is called in its parent.
    pub fn flatten(
        &mut self,
        node: &Node,
        key: &str,
        context: &Context,
        records: &mut Records,
    ) -> Result<()> {
        self.documents += 1;
        match node {
            Node::Scalar(_) => Ok(()),
            Node::Object(_) => self.object(node, key, context, records),
            Node::Array(items) => {
                let lists_devices = Words::of(key).has("gpu gpus devices cards control supplies");
                for (index, item) in items.iter().enumerate() {
                    match item.items() {
                        [Node::Scalar(time), Node::Scalar(value)] => {
                            let name = if key.is_empty() || number::is_whole(key.as_bytes()) {
                                UNNAMED
                            } else {
                                key
                            };
                            emit(
                                records,
                                [("timestamp", time.as_str()), (name, value.as_str())],
                                context,
                            )?;
                        }
                        _ if lists_devices => self.flatten(
                            item,
                            key,
                            &context.with("card", &index.to_string()),
                            records,
                        )?,
                        _ => self.flatten(item, key, context, records)?,
                    }
                }
                Ok(())
            }
        }
    }

    pub fn inherit(&mut self, parent: &Node, context: &Context) -> Context {
        let own = parent
            .members()
            .iter()
            .filter_map(|(name, node)| Some((name.clone(), node.scalar()?.to_owned())));
        let own: Vec<_> = own.filter(|(name, _)| self.role(name) != Role::Other).collect();
        Context(own.into_iter().chain(context.0.iter().cloned()).take(INHERITED_FIELDS).collect())
    }

    fn object(
        &mut self,
        node: &Node,
        key: &str,
        context: &Context,
        records: &mut Records,
    ) -> Result<()> {
        if let Some(labels @ Node::Object(_)) = node.get("metric") {
            return prometheus_series(node, labels, records);
        }
        if let Some(table) = Table::of(node) {
            return table.emit(context, records);
        }
        let (mut fields, mut children) = (Vec::new(), Vec::new());
        self.gather(node, key, true, &mut fields, &mut children);
        if children.is_empty() {
            return emit(
                records,
                fields.iter().map(|(name, value)| (name.as_str(), value.as_str())),
                context,
            );
        }
        let labels: Vec<_> =
            fields.iter().filter(|(name, _)| self.role(name) != Role::Other).cloned().collect();
        let inner = Context(
            labels.into_iter().chain(context.0.iter().cloned()).take(INHERITED_FIELDS).collect(),
        );
        let lists: Vec<_> = children
            .iter()
            .filter(|(_, node, _)| matches!(node.items(), [Node::Scalar(_), ..]))
            .collect();
        // Beside a list of times, lists are columns; otherwise they hold one value for each device.
        let rows = lists
            .iter()
            .find(|(name, ..)| self.role(name) == Role::Time)
            .map(|(_, times, _)| times.items().len());
        if let Some(rows) = rows {
            let columns = lists.iter().filter(|(_, list, _)| list.items().len() == rows);
            Table::Columns(columns.map(|(name, list, _)| (singular(name), list.items())).collect())
                .emit(&inner, records)?;
        } else {
            for (name, list, _) in lists.iter().filter(|(_, list, _)| list.items().len() <= 64) {
                fields.extend(list.items().iter().enumerate().filter_map(|(index, item)| {
                    Some((format!("{name}.{index}"), item.scalar()?.to_owned()))
                }));
            }
        }
        emit(records, fields.iter().map(|(name, value)| (name.as_str(), value.as_str())), context)?;
        for (name, child, label) in &children {
            let labelled = label.as_ref().map(|(name, value)| inner.with(name, value));
            self.flatten(child, name, labelled.as_ref().unwrap_or(&inner), records)?;
        }
        Ok(())
    }

    /// A record's own labels keep their bare names; other fields are named by their path.
    fn gather<'a>(
        &mut self,
        node: &'a Node,
        path: &str,
        is_top: bool,
        fields: &mut Vec<Field>,
        children: &mut Children<'a>,
    ) {
        for (key, member) in node.members() {
            let is_bare = path.is_empty() || is_top && self.role(key) != Role::Other;
            let name = if is_bare || path.len() > 1000 {
                key.clone()
            } else {
                format!("{path}{PATH_SEPARATOR}{key}")
            };
            let with_unit =
                member.get("value").zip(member.get("unit")).filter(|_| member.members().len() == 2);
            match (member, with_unit) {
                (Node::Scalar(value), _) => fields.push((name, value.clone())),
                (_, Some((Node::Scalar(value), Node::Scalar(unit)))) => {
                    fields.push((name, format!("{value} {unit}")))
                }
                _ if let Some(label) = key_as_label(key) => {
                    children.push((path.to_owned(), member, Some(label)))
                }
                (Node::Object(_), _)
                    if member.get("metric").is_none() && Table::of(member).is_none() =>
                {
                    self.gather(member, &name, false, fields, children)
                }
                _ => children.push((name, member, None)),
            }
        }
    }

    fn role(&mut self, name: &str) -> Role {
        if let Some(&role) = self.roles.get(name) {
            return role;
        }
        let role = match names::labels(singular(name)).last() {
            Some((Label::Time | Label::MaybeTime, _)) => Role::Time,
            _ if names::labels(name).is_empty() => Role::Other,
            _ => Role::Label,
        };
        if self.roles.len() < 10_000 {
            self.roles.insert(name.to_owned(), role);
        }
        role
    }
}

fn singular(name: &str) -> &str {
    if name.ends_with("stamps") || name.ends_with("times") { &name[..name.len() - 1] } else { name }
}

/// A key that is data: `card0`, `3` or a time.
fn key_as_label(key: &str) -> Option<Field> {
    let number = ["card", "gpu", "GPU"]
        .iter()
        .find_map(|prefix| key.strip_prefix(prefix))
        .unwrap_or(key)
        .trim_start_matches([' ', '_']);
    if number.len() <= 4 && number::is_whole(number.as_bytes()) {
        return Some(("GPU index".to_owned(), number.to_owned()));
    }
    is_time(key).then(|| ("timestamp".to_owned(), key.to_owned()))
}

fn emit<'a>(
    records: &mut Records,
    fields: impl IntoIterator<Item = (&'a str, &'a str)>,
    context: &'a Context,
) -> Result<()> {
    // A value is never inherited: it would be counted again in every child.
    let inherited = context.0.iter().filter(|(name, _)| {
        !name.eq_ignore_ascii_case("value") && !name.eq_ignore_ascii_case("reading")
    });
    records.push(
        fields.into_iter().chain(inherited.map(|(name, value)| (name.as_str(), value.as_str()))),
    )
}

fn labels_of(node: &Node) -> Vec<Field> {
    node.members()
        .iter()
        .take(64)
        .filter_map(|(name, value)| Some((name.clone(), value.scalar()?.to_owned())))
        .collect()
}

/// A range or instant query's series, or a line of VictoriaMetrics' export.
fn prometheus_series(series: &Node, labels: &Node, records: &mut Records) -> Result<()> {
    let name = labels.get("__name__").and_then(Node::scalar).unwrap_or("");
    let context = Context(series_fields(name, &labels_of(labels)));
    let list = |key| series.get(key).map_or(&[][..], Node::items);
    let pairs = list("values")
        .iter()
        .chain(series.get("value"))
        .filter_map(|pair| pair.items().first().zip(pair.items().get(1)));
    for (time, value) in pairs.chain(list("timestamps").iter().zip(list("values"))) {
        let cells = [("timestamp", time), (UNNAMED, value)];
        emit(
            records,
            cells.into_iter().filter_map(|(name, node)| Some((name, node.scalar()?))),
            &context,
        )?;
    }
    Ok(())
}

/// A table that keeps its names apart from its values.
enum Table<'a> {
    Columns(Vec<(&'a str, &'a [Node])>),
    /// Grafana's data frame: each field has a name and labels.
    Frame(&'a [Node], &'a [Node]),
    /// pandas' `split` layout and InfluxDB's replies: names, then rows.
    Rows(&'a [Node], &'a [Node]),
    /// pandas' default layout: each column is an object keyed by the rows' numbers.
    Keyed(&'a [(String, Node)]),
}

impl<'a> Table<'a> {
    fn of(node: &'a Node) -> Option<Self> {
        let frame = || {
            Some(Self::Frame(
                node.get("schema")?.get("fields")?.items(),
                node.get("data")?.get("values")?.items(),
            ))
        };
        let rows = || {
            Some(Self::Rows(
                node.get("columns")?.items(),
                node.get("data").or(node.get("values"))?.items(),
            ))
        };
        let columns = node.members();
        let is_like_first = |(_, column): &(String, Node)| {
            let (cells, first) = (column.members(), columns[0].1.members());
            cells.len() == first.len()
                && cells.first().is_some_and(|(row, cell)| {
                    number::is_whole(row.as_bytes()) && cell.scalar().is_some()
                })
        };
        let keyed = || {
            (!columns.is_empty() && columns.iter().all(is_like_first))
                .then_some(Self::Keyed(columns))
        };
        frame().or_else(rows).or_else(keyed)
    }

    fn emit(&self, context: &Context, records: &mut Records) -> Result<()> {
        match *self {
            Self::Keyed(columns) => {
                columns[0].1.members().iter().enumerate().try_for_each(|(row, (key, _))| {
                    let cells = columns.iter().filter_map(|(name, column)| {
                        Some((name.as_str(), column.members()[row].1.scalar()?))
                    });
                    emit(
                        records,
                        cells.chain([(
                            if key.len() > 9 { "timestamp" } else { "index" },
                            key.as_str(),
                        )]),
                        context,
                    )
                })
            }
            Self::Rows(names, rows) => rows.iter().try_for_each(|row| {
                emit(
                    records,
                    names
                        .iter()
                        .zip(row.items())
                        .filter_map(|(name, cell)| name.scalar().zip(cell.scalar())),
                    context,
                )
            }),
            Self::Columns(ref columns) => (0..columns.first().map_or(0, |(_, cells)| cells.len()))
                .try_for_each(|row| {
                    emit(
                        records,
                        columns
                            .iter()
                            .filter_map(|&(name, cells)| Some((name, cells.get(row)?.scalar()?))),
                        context,
                    )
                }),
            Self::Frame(fields, columns) => {
                fields.iter().zip(columns).skip(1).try_for_each(|(field, values)| {
                    let labels = field.get("labels").map(labels_of).unwrap_or_default();
                    let stated = labels
                        .iter()
                        .find(|(key, _)| key == "__name__")
                        .map(|(_, name)| name.as_str());
                    let name = stated.or(field
                        .get("name")
                        .and_then(Node::scalar)
                        .filter(|&name| name != "Value"));
                    let columns =
                        vec![("timestamp", columns[0].items()), (UNNAMED, values.items())];
                    Table::Columns(columns)
                        .emit(&Context(series_fields(name.unwrap_or(""), &labels)), records)
                })
            }
        }
    }
}
