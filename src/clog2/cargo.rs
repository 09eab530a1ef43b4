//! The values in a CARGOEVT's 32 bytes.
//!
//! The format string of the event's definition lists them, as `%` and one letter each. They follow each other with no
//! alignment and are big-endian in every file.

use std::fmt;

use crate::error::Error;

/// One value of a cargo.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// `%h`
    I16(i16),
    /// `%d`
    I32(i32),
    /// `%l`
    I64(i64),
    /// `%x`
    Hex32(u32),
    /// `%X`
    Hex64(u64),
    /// `%e`
    F32(f32),
    /// `%E`
    F64(f64),
    /// `%s`: a 16-bit length, then the bytes.
    Text(Vec<u8>),
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::I16(value) => value.fmt(formatter),
            Self::I32(value) => value.fmt(formatter),
            Self::I64(value) => value.fmt(formatter),
            Self::Hex32(value) => write!(formatter, "{value:x}"),
            Self::Hex64(value) => write!(formatter, "{value:x}"),
            Self::F32(value) => write!(formatter, "{value:?}"),
            Self::F64(value) => write!(formatter, "{value:?}"),
            Self::Text(bytes) => String::from_utf8_lossy(bytes).fmt(formatter),
        }
    }
}

/// The values that `format` finds in `cargo`.
pub fn decode(format: &str, cargo: &[u8; 32]) -> Result<Vec<Value>, Error> {
    fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], Error> {
        let (bytes, after) = rest.split_first_chunk().ok_or(Error::CargoOverflow)?;
        *rest = after;
        Ok(*bytes)
    }
    let rest = &mut &cargo[..];
    let value = |piece: &str| {
        Ok(match piece.chars().next() {
            Some('h') => Value::I16(i16::from_be_bytes(take(rest)?)),
            Some('d') => Value::I32(i32::from_be_bytes(take(rest)?)),
            Some('l') => Value::I64(i64::from_be_bytes(take(rest)?)),
            Some('x') => Value::Hex32(u32::from_be_bytes(take(rest)?)),
            Some('X') => Value::Hex64(u64::from_be_bytes(take(rest)?)),
            Some('e') => Value::F32(f32::from_be_bytes(take(rest)?)),
            Some('E') => Value::F64(f64::from_be_bytes(take(rest)?)),
            Some('s') => {
                let length = usize::from(u16::from_be_bytes(take(rest)?));
                Value::Text(rest.split_off(..length).ok_or(Error::CargoOverflow)?.to_vec())
            }
            _ => return Err(Error::BadCargoFormat { format: format.to_owned() }),
        })
    };
    format.split('%').skip(1).map(value).collect()
}

/// The cargo that holds `values`.
pub fn encode(values: &[Value]) -> Result<[u8; 32], Error> {
    let mut bytes = Vec::new();
    for value in values {
        match value {
            Value::I16(value) => bytes.extend(value.to_be_bytes()),
            Value::I32(value) => bytes.extend(value.to_be_bytes()),
            Value::I64(value) => bytes.extend(value.to_be_bytes()),
            Value::Hex32(value) => bytes.extend(value.to_be_bytes()),
            Value::Hex64(value) => bytes.extend(value.to_be_bytes()),
            Value::F32(value) => bytes.extend(value.to_be_bytes()),
            Value::F64(value) => bytes.extend(value.to_be_bytes()),
            Value::Text(text) => bytes.extend((text.len() as u16).to_be_bytes().iter().chain(text)),
        }
    }
    let mut cargo = [0; 32];
    cargo.get_mut(..bytes.len()).ok_or(Error::CargoOverflow)?.copy_from_slice(&bytes);
    Ok(cargo)
}

/// `format` with its specifiers replaced by the values in `cargo`, as Jumpshot's info box shows it.
pub fn display(format: &str, cargo: &[u8; 32]) -> Result<String, Error> {
    let values = decode(format, cargo)?;
    let mut pieces = format.split('%');
    let start = pieces.next().unwrap_or_default().to_owned();
    Ok(pieces.zip(values).fold(start, |text, (piece, value)| format!("{text}{value}{}", &piece[1..])))
}
