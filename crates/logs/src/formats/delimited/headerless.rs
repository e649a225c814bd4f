//! Names the columns of a table that has no header, such as nvidia-smi's with `noheader`.

use crate::ReadOptions;
use crate::cell::number::{self, Marks, Parsed};
use crate::cell::unit::Unit;
use crate::cell::{self, stamp::Epoch, time::TimeReader};
use crate::error::{Fault, Result};
use crate::table::Row;

const ADVICE: &str = "name its columns with --header, such as --header timestamp,index,power.draw";

/// The names, and a warning that says what was guessed.
pub fn name_columns(
    rows: &[Row],
    width: usize,
    options: &ReadOptions,
) -> Result<(Vec<String>, String)> {
    let columns: Vec<Vec<&[u8]>> = (0..width.min(256))
        .map(|column| {
            rows.iter()
                .map(|row| row.cell(column))
                .filter(|cell| !cell::is_placeholder(cell))
                .collect()
        })
        .collect();
    let most = |column: usize, test: &dyn Fn(&[u8]) -> bool| {
        columns[column].iter().filter(|cell| test(cell)).count() * 2 > columns[column].len()
    };
    let varies = |column: &usize| columns[*column].iter().any(|cell| *cell != columns[*column][0]);
    let all = || 0..columns.len();
    let mut names: Vec<_> = all().map(|column| format!("column {}", column + 1)).collect();

    let is_clock = |&column: &usize| {
        TimeReader::learn(&columns[column], None, options)
            .is_some_and(|reader| reader.is_text() || reader.epoch == Epoch::Utc)
    };
    let times: Vec<_> = all().filter(is_clock).take(2).collect();
    let others = || all().filter(|column| !times.contains(column));
    let mut powers: Vec<_> = others().filter(|&column| most(column, &in_watts)).collect();
    if powers.is_empty() && !times.is_empty() {
        let numeric: Vec<_> =
            others().filter(|&column| most(column, &|cell| number::bare(cell).is_some())).collect();
        // Of nvidia-smi's numbers, only watts have two decimals.
        powers = numeric
            .iter()
            .copied()
            .filter(|&column| most(column, &|cell| matches!(cell, [.., b'.', _, _])))
            .collect();
        if others().count() == 1 {
            powers = numeric;
        } else if powers.iter().filter(|column| varies(column)).count() > 1 {
            powers.clear();
        }
    }
    // A limit stands still; of several readings nvidia-smi's plain one is usually asked for first.
    let power = powers.iter().copied().find(varies).or(powers
        .iter()
        .copied()
        .min_by_key(|&column| columns[column].first().map(|cell| (cell.len(), *cell))));
    match power {
        Some(power) if options.power_columns.is_empty() => names[power] += " (power)",
        None if options.power_columns.is_empty() => {
            let cause = if times.is_empty() {
                "is not a power log in any known format; if it is a table without a header,"
            } else {
                "has no header, and its values do not show which column is power;"
            };
            let message = format!("{cause} {ADVICE}");
            return Err(if times.is_empty() {
                Fault::NotALog(message)
            } else {
                Fault::Refused(message)
            });
        }
        _ => {}
    }
    for (&column, name) in times.iter().rev().zip(["time", "date"]) {
        names[column] = name.into();
    }
    let index = others().find(|&column| counts_round(&columns[column]));
    let uuid = others().find(|&column| most(column, &|cell| cell.starts_with(b"GPU-")));
    let model = others().find(|&column| {
        most(column, &|cell| {
            [&b"NVIDIA "[..], b"Tesla ", b"GeForce ", b"Quadro "]
                .iter()
                .any(|make| cell.starts_with(make))
        })
    });
    for (column, name) in [(index, "index"), (uuid, "uuid"), (model, "name")] {
        column.into_iter().for_each(|column| names[column] = name.into());
    }
    let guessed = names
        .iter()
        .enumerate()
        .filter(|(_, name)| !name.starts_with("column") || name.ends_with(')'));
    let guessed: Vec<_> = guessed
        .map(|(column, name)| {
            format!("{} as {}", column + 1, if name.ends_with(')') { "power" } else { name })
        })
        .collect();
    let warning = format!(
        "There is no header, so column {} by the look of the values; to correct this, {ADVICE}.",
        guessed.join(", ").replacen(" as ", " was read as ", 1)
    );
    Ok((names, warning))
}

fn in_watts(cell: &[u8]) -> bool {
    matches!(number::parse(cell, Marks::PointLikely), Parsed::Number(_, unit) if Unit::of_power(&cell::text(unit)).is_some())
}

/// Whether small whole numbers rise and start over, again and again: 0, 1, 2, 0, 1, 2.
fn counts_round(cells: &[&[u8]]) -> bool {
    let numbers: Vec<_> =
        cells.iter().filter(|cell| cell.len() <= 2).filter_map(|cell| number::bare(cell)).collect();
    let round =
        numbers.windows(2).position(|pair| pair[1] <= pair[0]).map_or(numbers.len(), |at| at + 1);
    let repeats = numbers
        .iter()
        .zip(numbers.iter().skip(round))
        .filter(|(early, late)| early == late)
        .count();
    numbers.len() == cells.len()
        && round >= 2
        && numbers[round - 1] < 16.0
        && repeats >= round
        && repeats * 10 >= (numbers.len() - round) * 9
}
