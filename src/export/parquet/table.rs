//! Writes rows to one Parquet file, a row group at a time.

use std::io::{self, Write};
use std::sync::Arc;

use itertools::{Itertools, chain};
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

const LIST_OF_TEXTS: &str = "repeated group list { required binary element (STRING); }";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Flag,
    Int,
    /// Integers that seldom repeat, such as times. They are stored as differences.
    Series,
    Real,
    Text,
    Texts,
}

/// A row has one value for each column, of the kind that the column's type calls for. All but lists may be null.
pub enum Value {
    Null,
    Flag(bool),
    Int(i64),
    Real(f64),
    Text(ByteArray),
    Texts(Vec<ByteArray>),
}

pub type Columns = &'static [(&'static str, Type)];

/// One column of the current row group. The field for its type holds the values that are not null.
#[derive(Default)]
struct Column {
    flags: Vec<bool>,
    ints: Vec<i64>,
    reals: Vec<f64>,
    texts: Vec<ByteArray>,
    /// Parquet's definition levels (1 for a value, 0 for a null) and repetition levels (1 unless it is the first of its
    /// list).
    defined: Vec<i16>,
    repeated: Vec<i16>,
}

pub struct Table<W: Write + Send> {
    writer: SerializedFileWriter<W>,
    columns: Vec<Column>,
    rows: usize,
    group_rows: usize,
}

/// Recovers the I/O error that the Parquet library has wrapped.
fn unwrapped(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}

impl<W: Write + Send> Table<W> {
    pub fn new(out: W, columns: Columns, group_rows: usize) -> io::Result<Self> {
        let field = |&(name, kind): &(&str, Type)| match kind {
            Type::Flag => format!("optional boolean {name};"),
            Type::Int | Type::Series => format!("optional int64 {name};"),
            Type::Real => format!("optional double {name};"),
            Type::Text => format!("optional binary {name} (STRING);"),
            Type::Texts => format!("required group {name} (LIST) {{ {LIST_OF_TEXTS} }}"),
        };
        let schema = format!("message row {{ {} }}", columns.iter().map(field).collect::<String>());
        // Indexes of pages would stay in memory until the file ends.
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        for &(name, _) in columns.iter().filter(|(_, kind)| *kind == Type::Series) {
            properties = properties
                .set_column_dictionary_enabled(name.into(), false)
                .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
        }
        let schema = Arc::new(parse_message_type(&schema).map_err(unwrapped)?);
        let writer = SerializedFileWriter::new(out, schema, Arc::new(properties.build())).map_err(unwrapped)?;
        Ok(Self { writer, columns: columns.iter().map(|_| Column::default()).collect(), rows: 0, group_rows })
    }

    #[inline]
    pub fn push(&mut self, row: impl IntoIterator<Item = Value>) -> io::Result<()> {
        for (column, value) in self.columns.iter_mut().zip_eq(row) {
            let is_missing = matches!(&value, Value::Null) || matches!(&value, Value::Texts(texts) if texts.is_empty());
            column.defined.push((!is_missing).into());
            match value {
                Value::Null => {}
                Value::Flag(flag) => column.flags.push(flag),
                Value::Int(number) => column.ints.push(number),
                Value::Real(number) => column.reals.push(number),
                Value::Text(text) => column.texts.push(text),
                Value::Texts(texts) => {
                    column.defined.extend((1..texts.len()).map(|_| 1));
                    column.repeated.extend(chain([0], (1..texts.len()).map(|_| 1)));
                    column.texts.extend(texts);
                }
            }
        }
        self.rows += 1;
        if self.rows == self.group_rows { self.flush().map_err(unwrapped) } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), ParquetError> {
        let mut group = self.writer.next_row_group()?;
        for Column { flags, ints, reals, texts, defined, repeated } in self.columns.iter_mut().map(std::mem::take) {
            let Some(mut column) = group.next_column()? else { break };
            let (levels, repeats) = (Some(&defined[..]), (!repeated.is_empty()).then_some(&repeated[..]));
            match column.untyped() {
                ColumnWriter::BoolColumnWriter(writer) => writer.write_batch(&flags, levels, None)?,
                ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&ints, levels, None)?,
                ColumnWriter::DoubleColumnWriter(writer) => writer.write_batch(&reals, levels, None)?,
                ColumnWriter::ByteArrayColumnWriter(writer) => writer.write_batch(&texts, levels, repeats)?,
                _ => unreachable!("our schemas have no other type"),
            };
            column.close()?;
        }
        self.rows = 0;
        group.close().map(drop)
    }

    pub fn finish(mut self) -> io::Result<W> {
        if self.rows > 0 {
            self.flush().map_err(unwrapped)?;
        }
        self.writer.into_inner().map_err(unwrapped)
    }
}
