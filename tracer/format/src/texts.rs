//! Text columns, read as numbers.

use std::collections::HashMap;
use std::sync::Arc;

use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int64Type;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::RowGroupReader;
use parquet::schema::types::{ColumnDescriptor, Type};

/// Numbers the distinct values of a column. The empty text has number 0.
#[derive(Default)]
pub(crate) struct Texts {
    numbers: HashMap<Vec<u8>, i64>,
    /// The values that have been numbered since this was last emptied, in order.
    pub fresh: Vec<String>,
}

impl Texts {
    pub fn number(&mut self, text: &[u8]) -> i64 {
        if text.is_empty() {
            return 0;
        }
        self.numbers.get(text).copied().unwrap_or_else(|| {
            let number = self.numbers.len() as i64 + 1;
            self.fresh.push(String::from_utf8_lossy(text).into_owned());
            self.numbers.insert(text.to_vec(), number);
            number
        })
    }

    /// A reader of the numbers of a text column, if all its values come from a dictionary.
    ///
    /// Its pages then hold only places in the dictionary, so with a dictionary of numbers put in
    /// it is a column of integers. That reads several times faster than a text for each row.
    pub fn numbered(
        &mut self,
        group: &dyn RowGroupReader,
        place: usize,
    ) -> Result<Option<ColumnReaderImpl<Int64Type>>> {
        let chunk = group.metadata().column(place);
        let all_from_dictionary = match chunk.page_encoding_stats_mask() {
            Some(data_pages) => !data_pages.is_set(Encoding::PLAIN),
            None => chunk
                .encodings()
                .all(|encoding| encoding != Encoding::PLAIN),
        };
        if chunk.column_type() != Physical::BYTE_ARRAY || !all_from_dictionary {
            return Ok(None);
        }
        let mut rest = group.get_column_page_reader(place)?;
        let Some(Page::DictionaryPage {
            buf,
            num_values,
            encoding,
            ..
        }) = rest.get_next_page()?
        else {
            return Ok(None);
        };
        let (mut entries, mut numbers) = (&buf[..], Vec::new());
        for _ in 0..num_values {
            let entry = entries.split_first_chunk().and_then(|(length, rest)| {
                rest.split_at_checked(u32::from_le_bytes(*length) as usize)
            });
            let (text, rest) =
                entry.ok_or_else(|| ParquetError::EOF("a dictionary is cut off".into()))?;
            numbers.extend(self.number(text).to_le_bytes());
            entries = rest;
        }
        let dictionary = Some(Page::DictionaryPage {
            buf: numbers.into(),
            num_values,
            encoding,
            is_sorted: false,
        });

        let leaf = chunk.column_descr();
        let integers =
            Arc::new(Type::primitive_type_builder(leaf.name(), Physical::INT64).build()?);
        let leaf = ColumnDescriptor::new(integers, leaf.max_def_level(), 0, leaf.path().clone());
        Ok(Some(ColumnReaderImpl::new(
            Arc::new(leaf),
            Box::new(Renumbered { dictionary, rest }),
        )))
    }
}

/// A column's pages, with another dictionary.
struct Renumbered {
    dictionary: Option<Page>,
    rest: Box<dyn PageReader>,
}

impl PageReader for Renumbered {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if let Some(dictionary) = self.dictionary.take() {
            return Ok(Some(dictionary));
        }
        let refers = |page: &Page| {
            page.is_data_page()
                && matches!(
                    page.encoding(),
                    Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY
                )
        };
        match self.rest.get_next_page()? {
            Some(page) if !refers(&page) => Err(ParquetError::General(
                "a page is not encoded as its column says".into(),
            )),
            page => Ok(page),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        match self.dictionary {
            Some(_) => Ok(Some(PageMetadata {
                num_rows: None,
                num_levels: None,
                is_dict: true,
            })),
            None => self.rest.peek_next_page(),
        }
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for Renumbered {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
