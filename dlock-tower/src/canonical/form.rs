//! A query or a form: sorted by name, and escaped as a browser escapes it.

use std::ops::Range;

use memchr::{memchr, memmem};

/// `None` for text that no form encoder writes, such as JSON that `curl -d` has labelled a form.
pub(super) fn canonical(form: &[u8]) -> Option<Vec<u8>> {
    let (mut text, mut fields) = (Vec::with_capacity(form.len()), Vec::new());
    for field in form.split(|byte| *byte == b'&').filter(|field| !field.is_empty()) {
        let start = text.len();
        // Some frameworks read `a` as null and `a=` as empty, so the `=` is kept as it is.
        let (name, rest) = field.split_at(memchr(b'=', field).unwrap_or(field.len()));
        escape_again(name, &mut text)?;
        let sorted_by = start..start + ordering_length(&text[start..]);
        if let Some(value) = rest.strip_prefix(b"=") {
            text.push(b'=');
            escape_again(value, &mut text)?;
        }
        fields.push(Field { sorted_by, whole: start..text.len() });
    }
    // The sort is stable: the values of a repeated name are a list, whose order is meaning.
    fields.sort_by_key(|field| &text[field.sorted_by.clone()]);
    Some(fields.into_iter().map(|field| &text[field.whole]).collect::<Vec<_>>().join(&b'&'))
}

struct Field {
    sorted_by: Range<usize>,
    whole: Range<usize>,
}

/// In `line[][sku]=a&line[][gift]=on&line[][sku]=b`, order says which line is the gift. So all
/// names that are the same up to a `[]` count as one repeated name.
fn ordering_length(escaped_name: &[u8]) -> usize {
    memmem::find(escaped_name, b"%5B%5D").unwrap_or(escaped_name.len())
}

/// Works on bytes, since decoding to text would merge all that are not UTF-8.
fn escape_again(escaped: &[u8], text: &mut Vec<u8>) -> Option<()> {
    let mut bytes = escaped.iter();
    while let Some(&written) = bytes.next() {
        let byte = match written {
            b'+' => b' ',
            b'%' => {
                let mut digit = || char::from(*bytes.next()?).to_digit(16);
                (digit()? * 16 + digit()?) as u8
            }
            b'"' | ..b' ' => return None,
            _ => written,
        };
        form_urlencoded::byte_serialize(&[byte]).for_each(|piece| text.extend(piece.as_bytes()));
    }
    Some(())
}
