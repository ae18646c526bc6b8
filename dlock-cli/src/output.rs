//! Tables for people, or one JSON object a line. Everything that is printed is escaped here.

use std::{
    fmt::Display,
    io::{self, BufWriter, Stdout, Write},
    iter::zip,
};

use serde_json::Value;

use crate::text::{escaped, printable};

/// One long value must not push every later row off the screen.
const WIDEST_PADDING: usize = 64;

/// A remark or an error, kept apart from what a pipe reads.
pub(crate) fn note(message: impl Display) {
    _ = writeln!(io::stderr(), "dlockctl: {}", printable(&message.to_string()));
}

/// Something that a list shows.
pub(crate) trait Listed {
    const COLUMNS: &[&str];

    fn rows(&self) -> Vec<Vec<String>>;
    fn json(&self) -> Value;
}

pub(crate) struct Output {
    is_json: bool,
    out: BufWriter<Stdout>,
    /// The table's columns only grow, since earlier pages have been printed and forgotten.
    widths: Vec<usize>,
    listed: usize,
}

impl Output {
    pub(crate) fn new(is_json: bool) -> Self {
        Self { is_json, out: BufWriter::new(io::stdout()), widths: Vec::new(), listed: 0 }
    }

    /// Prints the next page of a list.
    pub(crate) fn page<T: Listed>(&mut self, items: &[T]) -> io::Result<()> {
        if self.is_json {
            items.iter().try_for_each(|item| self.line(&item.json().to_string()))?;
        } else if !items.is_empty() {
            let head = (self.listed == 0).then(|| T::COLUMNS.iter().map(ToString::to_string).collect());
            self.table(head.into_iter().chain(items.iter().flat_map(T::rows)))?;
        }
        self.listed += items.len();
        self.out.flush()
    }

    pub(crate) fn end_list(self, if_empty: &str) {
        if self.listed == 0 && !self.is_json {
            note(if_empty);
        }
    }

    /// Prints one thing, with a line for each of its fields.
    pub(crate) fn fields(&mut self, json: &Value, fields: Vec<(&str, String)>) -> io::Result<()> {
        if self.is_json {
            self.line(&json.to_string())?;
        } else {
            self.table(fields.into_iter().map(|(name, value)| vec![name.into(), value]))?;
        }
        self.out.flush()
    }

    pub(crate) fn say(&mut self, json: &Value, sentence: &str) -> io::Result<()> {
        self.line(&if self.is_json { json.to_string() } else { sentence.into() })?;
        self.out.flush()
    }

    fn table(&mut self, rows: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
        let rows: Vec<Vec<_>> = rows.map(|row| row.iter().map(|cell| escaped(cell)).collect()).collect();
        for row in &rows {
            self.widths.resize(row.len(), 0);
            for (width, cell) in zip(&mut self.widths, row) {
                *width = cell.chars().count().min(WIDEST_PADDING).max(*width);
            }
        }
        for (last, cells) in rows.iter().filter_map(|row| row.split_last()) {
            for (width, cell) in zip(&self.widths, cells) {
                write!(self.out, "{cell:width$}  ")?;
            }
            writeln!(self.out, "{last}")?;
        }
        Ok(())
    }

    fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", printable(text))
    }
}
