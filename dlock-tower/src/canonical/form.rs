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
        let name = start..text.len();
        if let Some(value) = rest.strip_prefix(b"=") {
            text.push(b'=');
            escape_again(value, &mut text)?;
        }
        fields.push(Field { name, whole: start..text.len() });
    }
    // In `line[][sku]=a&line[][gift]=on&line[][sku]=b`, order says which line is the gift. So where `[]`
    // is used, all names that are the same up to a `[` count as one repeated name.
    let appends = fields.iter().any(|field| memmem::find(&text[field.name.clone()], b"%5B%5D").is_some());
    for Field { name, .. } in fields.iter_mut().filter(|_| appends) {
        name.end = memmem::find(&text[name.clone()], b"%5B").map_or(name.end, |bracket| name.start + bracket);
    }
    // The sort is stable: the values of a repeated name are a list, whose order is meaning.
    fields.sort_by_key(|field| &text[field.name.clone()]);
    Some(fields.into_iter().map(|field| &text[field.whole]).collect::<Vec<_>>().join(&b'&'))
}

struct Field {
    name: Range<usize>,
    whole: Range<usize>,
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
            // Some parsers split on these, unless they are escaped.
            b',' | b';' => {
                text.push(written);
                continue;
            }
            b'"' | ..b' ' => return None,
            _ => written,
        };
        form_urlencoded::byte_serialize(&[byte]).for_each(|piece| text.extend(piece.as_bytes()));
    }
    Some(())
}
