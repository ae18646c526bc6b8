//! JSON with no spaces, members sorted by name, and one spelling for each string and number.
//!
//! serde_json checks the grammar, but cannot do the rest: it reads numbers as floats.

use std::{io::Write, mem, ops::Range};

use memchr::memchr2;
use serde::de::IgnoredAny;

/// The most arrays and objects that may be inside each other.
const MAX_DEPTH: usize = 128;

/// `None` for a body that is not JSON, is too deep, or repeats a member, which parsers read differently.
pub(super) fn canonical(body: &[u8]) -> Option<Vec<u8>> {
    let json = str::from_utf8(body).ok()?;
    let json = json.strip_prefix('\u{feff}').unwrap_or(json);
    serde_json::from_str::<IgnoredAny>(json).ok()?;
    let mut writer = Writer {
        rest: json.as_bytes(),
        text: Vec::with_capacity(json.len()),
        pieces: Vec::with_capacity(64),
        piece_start: 0,
        members: Vec::with_capacity(16),
    };
    writer.value(0)?;
    Some(writer.finish())
}

/// Writes values in the order they come, and sorts members by linking pieces of that text. Moving the
/// text itself would copy a deep value once for each object around it.
struct Writer<'a> {
    /// What is left of the input, which is known to be valid.
    rest: &'a [u8],
    text: Vec<u8>,
    pieces: Vec<Piece>,
    /// Where the piece that is being written starts.
    piece_start: usize,
    /// Those of every object that is still open.
    members: Vec<Member>,
}

struct Piece {
    text: Range<usize>,
    next: usize,
}

/// The chain of pieces that reads `,"name":value`.
struct Member {
    name: Range<usize>,
    first: usize,
    last: usize,
}

impl<'a> Writer<'a> {
    fn value(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'{' | b'[' if depth == MAX_DEPTH => None,
            b'{' => self.object(depth + 1),
            b'[' => self.array(depth + 1),
            b'"' => self.string(),
            first => {
                let ends = |byte: &u8| matches!(byte, b',' | b']' | b'}' | ..=b' ');
                let word = self.take(self.rest.iter().position(ends).unwrap_or(self.rest.len()));
                if first.is_ascii_alphabetic() {
                    self.text.extend(word);
                    return Some(());
                }
                write_number(word, &mut self.text)
            }
        }
    }

    fn array(&mut self, depth: usize) -> Option<()> {
        self.copy_punctuation()?;
        while self.peek()? != b']' {
            self.value(depth)?;
            if self.peek()? == b',' {
                self.copy_punctuation()?;
            }
        }
        self.copy_punctuation()
    }

    fn object(&mut self, depth: usize) -> Option<()> {
        self.copy_punctuation()?;
        let (opening, outer_members) = (self.end_piece(), self.members.len());
        while self.peek()? != b'}' {
            let first = self.pieces.len();
            self.text.push(b',');
            let name_start = self.text.len() + 1;
            self.string()?;
            let name = name_start..self.text.len() - 1;
            self.copy_punctuation()?;
            self.value(depth)?;
            let last = self.end_piece();
            self.members.push(Member { name, first, last });
            if self.peek()? == b',' {
                self.take(1);
            }
        }
        self.link_sorted(opening, outer_members)?;
        self.copy_punctuation()
    }

    /// Puts the members from index `from` on between the piece `opening` and the next to be written.
    fn link_sorted(&mut self, opening: usize, from: usize) -> Option<()> {
        let name = |member: &Member| &self.text[member.name.clone()];
        let members = &mut self.members[from..];
        members.sort_unstable_by_key(name);
        if members.windows(2).any(|pair| name(&pair[0]) == name(&pair[1])) {
            return None;
        }
        if let Some(member) = members.first() {
            // No comma comes before the first.
            self.pieces[member.first].text.start += 1;
        }
        let mut previous = opening;
        for member in self.members.drain(from..) {
            self.pieces[previous].next = member.first;
            previous = member.last;
        }
        self.pieces[previous].next = self.pieces.len();
        Some(())
    }

    fn string(&mut self) -> Option<()> {
        let (mut end, mut has_escapes) = (1, false);
        loop {
            end += memchr2(b'"', b'\\', &self.rest[end..])?;
            if self.rest[end] == b'"' {
                break;
            }
            (end, has_escapes) = (end + 2, true);
        }
        let string = self.take(end + 1);
        if has_escapes {
            // Half of a surrogate pair fails here.
            return serde_json::to_writer(&mut self.text, &serde_json::from_slice::<String>(string).ok()?)
                .ok();
        }
        self.text.extend(string);
        Some(())
    }

    /// The next byte that is not a space.
    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.first().copied()
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn copy_punctuation(&mut self) -> Option<()> {
        let mark = self.peek()?;
        self.text.push(mark);
        self.take(1);
        Some(())
    }

    /// Gives the index of the piece that it ends.
    fn end_piece(&mut self) -> usize {
        let (start, index) = (mem::replace(&mut self.piece_start, self.text.len()), self.pieces.len());
        self.pieces.push(Piece { text: start..self.text.len(), next: index + 1 });
        index
    }

    fn finish(mut self) -> Vec<u8> {
        self.end_piece();
        let (mut sorted, mut index) = (Vec::with_capacity(self.text.len()), 0);
        while let Some(piece) = self.pieces.get(index) {
            sorted.extend(&self.text[piece.text.clone()]);
            index = piece.next;
        }
        sorted
    }
}

/// The digits without zeros at either end, and a power of ten unless it is 0: `12.50` is `125e-1`.
fn write_number(number: &[u8], text: &mut Vec<u8>) -> Option<()> {
    let mut halves = number.split(|byte| matches!(byte, b'e' | b'E'));
    let mantissa = halves.next()?;
    let mut exponent: i64 =
        halves.next().map_or(Some(0), |power| str::from_utf8(power).ok()?.parse().ok())?;
    let significant = |byte: &u8| matches!(byte, b'1'..=b'9');
    let Some((first, last)) =
        mantissa.iter().position(significant).zip(mantissa.iter().rposition(significant))
    else {
        text.push(b'0');
        return Some(());
    };
    let point = mantissa.iter().position(|byte| *byte == b'.').unwrap_or(mantissa.len());
    exponent = exponent.checked_add(point as i64 - last as i64 - i64::from(last < point))?;
    text.extend(mantissa.first().filter(|sign| **sign == b'-'));
    text.extend(mantissa[first..=last].iter().filter(|byte| **byte != b'.'));
    if exponent == 0 { Some(()) } else { write!(text, "e{exponent}").ok() }
}
