//! The kinds of field that records are made of, in either byte order.

use std::borrow::Cow;
use std::fmt;

/// The order of a file's numbers. Text, pads and cargo are never swapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    /// The only order that MPE's Java tools read.
    Big,
    /// What MPE writes to local files on x86.
    Little,
}

/// A text field of `N` bytes. The text ends at the first NUL; the bytes after it are kept, and can carry data.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Text<const N: usize>(pub [u8; N]);

impl<const N: usize> Text<N> {
    /// Stores as many whole characters as leave room for the NUL, without which MPE's tools lose the text.
    pub fn new(text: &str) -> Self {
        let length = (0..N).rev().find(|&end| text.is_char_boundary(end)).unwrap_or(0);
        let mut bytes = [0; N];
        bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self(bytes)
    }

    /// The text before the first NUL.
    pub fn to_str(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.0.split(|&byte| byte == 0).next().unwrap_or_default())
    }
}

impl<const N: usize> fmt::Debug for Text<N> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_str().fmt(formatter)
    }
}

/// A value of fixed size. The caller owes a slice of at least `SIZE` bytes.
pub(crate) trait Field: Sized {
    const SIZE: usize;
    fn get(bytes: &[u8], order: ByteOrder) -> Self;
    fn put(&self, bytes: &mut [u8], order: ByteOrder);
}

impl<const N: usize> Field for [u8; N] {
    const SIZE: usize = N;

    #[inline(always)]
    fn get(bytes: &[u8], _: ByteOrder) -> Self {
        let mut field = [0; N];
        field.copy_from_slice(&bytes[..N]);
        field
    }

    #[inline(always)]
    fn put(&self, bytes: &mut [u8], _: ByteOrder) {
        bytes[..N].copy_from_slice(self);
    }
}

impl<const N: usize> Field for Text<N> {
    const SIZE: usize = N;

    #[inline(always)]
    fn get(bytes: &[u8], order: ByteOrder) -> Self {
        Self(Field::get(bytes, order))
    }

    #[inline(always)]
    fn put(&self, bytes: &mut [u8], order: ByteOrder) {
        self.0.put(bytes, order);
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Field for $number {
            const SIZE: usize = size_of::<Self>();

            #[inline(always)]
            fn get(bytes: &[u8], order: ByteOrder) -> Self {
                match order {
                    ByteOrder::Big => Self::from_be_bytes(Field::get(bytes, order)),
                    ByteOrder::Little => Self::from_le_bytes(Field::get(bytes, order)),
                }
            }

            #[inline(always)]
            fn put(&self, bytes: &mut [u8], order: ByteOrder) {
                match order {
                    ByteOrder::Big => self.to_be_bytes().put(bytes, order),
                    ByteOrder::Little => self.to_le_bytes().put(bytes, order),
                }
            }
        }
    )*};
}
numbers!(i32, f64);

/// Declares structs whose fields are stored in the order written, with no gaps.
macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct $name { $($(#[$field_doc])* pub $field: $kind,)* }

        impl Field for $name {
            const SIZE: usize = 0 $(+ <$kind>::SIZE)*;

            #[inline(always)]
            fn get(bytes: &[u8], order: ByteOrder) -> Self {
                let mut end = 0;
                $(end += <$kind>::SIZE; let $field = Field::get(&bytes[end - <$kind>::SIZE..], order);)*
                Self { $($field,)* }
            }

            #[inline(always)]
            fn put(&self, bytes: &mut [u8], order: ByteOrder) {
                let mut end = 0;
                $(end += <$kind>::SIZE; self.$field.put(&mut bytes[end - <$kind>::SIZE..], order);)*
            }
        }
    )*};
}
pub(crate) use layouts;
