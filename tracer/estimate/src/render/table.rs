//! A table of text, which the terminal and the page both show.

use gpu_offload_common::Problem;

/// Columns are aligned to the right, but for those named in `left`.
pub struct Table {
    /// One for each column.
    pub headings: Vec<String>,
    /// The places of the columns that are aligned to the left.
    pub left: Vec<usize>,
    /// The cells, row by row.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Every row needs a cell for each heading.
    pub fn new(
        headings: &[&str],
        left: &[usize],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        Self {
            headings: headings.iter().map(ToString::to_string).collect(),
            left: left.to_vec(),
            rows: rows.into_iter().collect(),
        }
    }

    /// The table for a terminal.
    pub fn text(&self) -> String {
        let printable =
            |row: &Vec<String>| row.iter().map(|cell| Problem::printable(cell)).collect();
        let lines = [&self.headings].into_iter().chain(&self.rows);
        let lines: Vec<Vec<String>> = lines.map(printable).collect();
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
        let widths: Vec<_> = (0..self.headings.len()).filter_map(width).collect();

        let mut text = String::new();
        for line in &lines {
            let cells = line
                .iter()
                .zip(&widths)
                .enumerate()
                .map(|(column, (cell, &width))| {
                    if self.left.contains(&column) {
                        format!("  {cell:<width$}")
                    } else {
                        format!("  {cell:>width$}")
                    }
                });
            text += cells.collect::<String>().trim_end();
            text.push('\n');
        }
        text
    }
}
