//! JSON objects whose keys keep their order, for values that hold something which must first be put into words.

/// A value that serializes as an object with these keys. As in a struct, `key` alone is short for `key: key`.
macro_rules! object {
    ($($key:ident $(: $value:expr)?),* $(,)?) => {{
        #[allow(non_camel_case_types)] // Each field's type is a parameter, named after its key.
        {
            #[derive(serde::Serialize)]
            struct Object<$($key),*> {
                $($key: $key),*
            }
            Object { $($key $(: $value)?),* }
        }
    }};
}

pub(crate) use object;

pub(crate) fn pretty(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}
