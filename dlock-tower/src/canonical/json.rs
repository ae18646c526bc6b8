//! JSON with no spaces, members sorted by name, and one spelling for each string and number.
//!
//! serde_json checks the grammar, but cannot do the rest: it reads numbers as floats.

use std::{io::Write, ops::Range};

use serde::de::IgnoredAny;

/// The most arrays and objects that may be inside each other.
const MAX_DEPTH: usize = 128;

/// `None` for a body that is not JSON, is too deep, or repeats a member, which parsers read differently.
pub(super) fn canonical(body: &[u8]) -> Option<Vec<u8>> {
    let json = str::from_utf8(body).ok()?;
    let json = json.strip_prefix('\u{feff}').unwrap_or(json);
    serde_json::from_str::<IgnoredAny>(json).ok()?;
    let mut editor = Editor {
        json: json.as_bytes(),
        at: 0,
        piece_start: 0,
        pieces: Vec::with_capacity(128),
        members: Vec::with_capacity(16),
        rewritten: Vec::new(),
    };
    editor.skip_spaces();
    editor.value(0)?;
    Some(editor.finish())
}

/// Cuts the input into pieces, and sorts members by linking those. Moving the text itself would copy a deep
/// value once for each object around it.
struct Editor<'a> {
    /// It is known to be valid.
    json: &'a [u8],
    at: usize,
    /// Where the piece that is being read starts.
    piece_start: usize,
    pieces: Vec<Piece>,
    /// Those of every object that is still open.
    members: Vec<Member>,
    /// The strings and numbers that needed another spelling. Its offsets go on from the end of `json`.
    rewritten: Vec<u8>,
}

struct Piece {
    text: Range<usize>,
    next: usize,
    follows_comma: bool,
}

/// The chain of pieces that reads `"name":value`.
struct Member {
    /// The first bytes of its name, which settle most comparisons.
    initials: u64,
    name: Range<usize>,
    first: usize,
    last: usize,
}

impl Editor<'_> {
    /// Reads a value, and the spaces after it.
    fn value(&mut self, depth: usize) -> Option<()> {
        match self.json[self.at] {
            b'{' | b'[' if depth == MAX_DEPTH => return None,
            b'{' => self.object(depth + 1)?,
            b'[' => self.array(depth + 1)?,
            b'"' => _ = self.string()?,
            b't' | b'n' => self.at += 4,
            b'f' => self.at += 5,
            _ => self.number()?,
        }
        self.skip_spaces();
        Some(())
    }

    fn array(&mut self, depth: usize) -> Option<()> {
        self.keep_punctuation();
        while self.json[self.at] != b']' {
            self.value(depth)?;
            if self.json[self.at] == b',' {
                self.keep_punctuation();
            }
        }
        self.at += 1;
        Some(())
    }

    fn object(&mut self, depth: usize) -> Option<()> {
        self.keep_punctuation();
        let (opening, outer_members) = (self.cut(self.at), self.members.len());
        while self.json[self.at] != b'}' {
            let (first, name) = (self.pieces.len(), self.string()?);
            self.skip_spaces();
            self.keep_punctuation();
            self.value(depth)?;
            let initials = self
                .text(&name)
                .iter()
                .zip((0..8).rev())
                .map(|(byte, place)| u64::from(*byte) << (8 * place));
            self.members.push(Member { initials: initials.sum(), name, first, last: self.pieces.len() });
            let end = self.at;
            if self.json[end] == b',' {
                self.at = self.after_spaces(end + 1);
            }
            self.cut(end);
        }
        self.at += 1;
        self.link_sorted(opening, outer_members)
    }

    /// Puts the members from index `from` on between the piece `opening` and the next to be cut.
    fn link_sorted(&mut self, opening: usize, from: usize) -> Option<()> {
        let mut members = std::mem::take(&mut self.members);
        let order = |one: &Member, other: &Member| {
            one.initials.cmp(&other.initials).then_with(|| self.text(&one.name).cmp(self.text(&other.name)))
        };
        members[from..].sort_unstable_by(order);
        if members[from..].windows(2).any(|pair| order(&pair[0], &pair[1]).is_eq()) {
            return None;
        }
        let mut previous = opening;
        for member in members.drain(from..) {
            self.pieces[previous].next = member.first;
            self.pieces[member.first].follows_comma = previous != opening;
            previous = member.last;
        }
        self.pieces[previous].next = self.pieces.len();
        self.members = members;
        Some(())
    }

    /// Gives where its text is, without the quotes.
    fn string(&mut self) -> Option<Range<usize>> {
        let (start, mut has_escapes) = (self.at, false);
        let mut end = start + 1;
        loop {
            end += self.json[end..].iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
            if self.json[end] == b'"' {
                break;
            }
            (end, has_escapes) = (end + 2, true);
        }
        self.at = end + 1;
        let mut string = start..self.at;
        if has_escapes {
            // Half of a surrogate pair fails here.
            string = self.rewrite(start, |escaped, text| {
                serde_json::to_writer(text, &serde_json::from_slice::<String>(escaped).ok()?).ok()
            })?;
        }
        Some(string.start + 1..string.end - 1)
    }

    fn number(&mut self) -> Option<()> {
        let (start, json) = (self.at, self.json);
        let end_of = |from: usize, belongs: fn(&u8) -> bool| {
            from + json[from..].iter().take_while(|it| belongs(it)).count()
        };
        let whole_end = end_of(start + 1, u8::is_ascii_digit);
        self.at = end_of(whole_end, |byte| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-'));
        if self.at > whole_end || json[whole_end - 1] == b'0' {
            self.rewrite(start, write_number)?;
        }
        Some(())
    }

    /// Replaces what has been read since `start`, and gives where its new text is.
    fn rewrite(
        &mut self,
        start: usize,
        write: impl FnOnce(&[u8], &mut Vec<u8>) -> Option<()>,
    ) -> Option<Range<usize>> {
        self.cut(start);
        let new_start = self.json.len() + self.rewritten.len();
        write(&self.json[start..self.at], &mut self.rewritten)?;
        let text = new_start..self.json.len() + self.rewritten.len();
        self.push(text.clone());
        Some(text)
    }

    fn keep_punctuation(&mut self) {
        self.at += 1;
        self.skip_spaces();
    }

    fn skip_spaces(&mut self) {
        let end = self.at;
        self.at = self.after_spaces(end);
        if self.at > end {
            self.cut(end);
        }
    }

    fn after_spaces(&self, from: usize) -> usize {
        self.json.len() - self.json[from..].trim_ascii_start().len()
    }

    /// Ends the piece at `end`, and gives its index. The next starts where reading has got to.
    fn cut(&mut self, end: usize) -> usize {
        let start = std::mem::replace(&mut self.piece_start, self.at);
        self.push(start..end);
        self.pieces.len() - 1
    }

    fn push(&mut self, text: Range<usize>) {
        self.pieces.push(Piece { text, next: self.pieces.len() + 1, follows_comma: false });
    }

    fn text(&self, range: &Range<usize>) -> &[u8] {
        match range.start.checked_sub(self.json.len()) {
            Some(start) => &self.rewritten[start..start + range.len()],
            None => &self.json[range.clone()],
        }
    }

    fn finish(mut self) -> Vec<u8> {
        self.cut(self.at);
        let (mut sorted, mut index) = (Vec::with_capacity(self.json.len() + self.rewritten.len()), 0);
        while let Some(piece) = self.pieces.get(index) {
            if piece.follows_comma {
                sorted.push(b',');
            }
            sorted.extend_from_slice(self.text(&piece.text));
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
