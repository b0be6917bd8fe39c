//! Refusing pages that would have the decoder allocate by a damaged count, which aborts a process.

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::RowGroupReader;

/// A reader of the column at `place`.
pub(crate) fn column_reader(group: &dyn RowGroupReader, place: usize) -> Result<ColumnReader> {
    let pages = Checked(group.get_column_page_reader(place)?);
    let leaf = group.metadata().column(place).column_descr_ptr();
    Ok(get_column_reader(leaf, Box::new(pages)))
}

struct Checked(Box<dyn PageReader>);

impl PageReader for Checked {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        match self.0.get_next_page()? {
            // Even a boolean takes a bit.
            Some(Page::DictionaryPage {
                buf, num_values, ..
            }) if num_values as usize / 8 > buf.len() => Err(ParquetError::EOF(
                "a dictionary has more entries than it has room for".into(),
            )),
            page => Ok(page),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.skip_next_page()
    }
}

impl Iterator for Checked {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
