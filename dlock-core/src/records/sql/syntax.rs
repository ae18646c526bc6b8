//! As much of SQL as it takes to see where each statement of a text starts.
#![allow(unreachable_pub, missing_debug_implementations, reason = "a sealed trait names this")]

use std::iter::from_fn;

pub struct Syntax {
    /// What opens and closes a text or a name. A doubled quote reads as two texts, which does as well.
    pub(super) quotes: &'static [(char, char)],
    pub(super) line_ends: &'static [char],
    pub(super) nests_comments: bool,
    /// What opens a text in which a backslash escapes.
    pub(super) escaping_quotes: &'static [&'static str],
    /// `$tag$…$tag$`
    pub(super) has_dollar_quotes: bool,
    /// Pairs of words after which a `CREATE` has statements of its own, up to an `END` that starts one.
    pub(super) body_openings: &'static [[&'static str; 2]],
}

impl Syntax {
    /// The text from the start of each statement on.
    pub(super) fn statements<'a>(&'a self, sql: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(sql), |sql| self.after_statement(sql))
    }

    /// Words, quoted texts and single signs, without spaces and comments.
    pub(super) fn tokens<'a>(&'a self, mut sql: &'a str) -> impl Iterator<Item = &'a str> {
        from_fn(move || self.take_token(&mut sql))
    }

    fn after_statement<'a>(&self, mut sql: &'a str) -> Option<&'a str> {
        // Nearly every query ends here.
        sql.find(';')?;
        let (mut previous, mut creates, mut is_in_body) = ("", false, false);
        loop {
            let token = self.take_token(&mut sql)?;
            let (follows, is) =
                (|word| previous.eq_ignore_ascii_case(word), |word| token.eq_ignore_ascii_case(word));
            creates |= is("CREATE");
            if creates && self.body_openings.iter().any(|[first, second]| follows(first) && is(second)) {
                is_in_body = true;
            } else if (follows(";") || follows("ATOMIC")) && is("END") {
                is_in_body = false;
            } else if is(";") && !is_in_body {
                return Some(sql);
            }
            previous = token;
        }
    }

    fn take_token<'a>(&self, sql: &mut &'a str) -> Option<&'a str> {
        let start = self.skip_blanks(sql);
        let mut rest = start.chars();
        let (first, rest) = (rest.next()?, rest.as_str());
        *sql = if let Some(after) = self.after_escaping_text(start).or_else(|| self.after_dollar_text(start))
        {
            after
        } else if let Some((_, close)) = self.quotes.iter().find(|(open, _)| *open == first) {
            rest.split_once(*close).map_or("", |(_, after)| after)
        } else if is_in_word(first) {
            rest.trim_start_matches(|next| is_in_word(next) || next == '$')
        } else {
            rest
        };
        Some(&start[..start.len() - sql.len()])
    }

    fn skip_blanks<'a>(&self, mut sql: &'a str) -> &'a str {
        loop {
            sql = sql.trim_start_matches(is_blank);
            if let Some(comment) = sql.strip_prefix("--") {
                sql = comment.split_once(self.line_ends).map_or("", |(_, after)| after);
            } else if let Some(comment) = sql.strip_prefix("/*") {
                sql = self.after_comment(comment);
            } else {
                return sql;
            }
        }
    }

    fn after_comment<'a>(&self, comment: &'a str) -> &'a str {
        let (mut depth, mut at) = (1, 0);
        while depth > 0 {
            (depth, at) = match comment.as_bytes().get(at..at + 2) {
                None => return "",
                Some(b"*/") => (depth - 1, at + 2),
                Some(b"/*") if self.nests_comments => (depth + 1, at + 2),
                Some(_) => (depth, at + 1),
            };
        }
        &comment[at..]
    }

    fn after_dollar_text<'a>(&self, sql: &'a str) -> Option<&'a str> {
        let tagged = sql.strip_prefix('$').filter(|_| self.has_dollar_quotes)?;
        let text = tagged.trim_start_matches(is_in_word).strip_prefix('$')?;
        Some(text.split_once(&sql[..sql.len() - text.len()]).map_or("", |(_, after)| after))
    }

    fn after_escaping_text<'a>(&self, sql: &'a str) -> Option<&'a str> {
        let mut text = self.escaping_quotes.iter().find_map(|quote| sql.strip_prefix(quote))?.chars();
        while let Some(next) = text.next() {
            match next {
                '\'' if !text.as_str().starts_with('\'') => break,
                '\'' | '\\' => _ = text.next(),
                _ => {}
            }
        }
        Some(text.as_str())
    }
}

/// sqlx trims any Unicode space, and SQLite takes a byte order mark for one.
fn is_blank(sign: char) -> bool {
    sign.is_whitespace() || sign == '\u{feff}'
}

fn is_in_word(sign: char) -> bool {
    sign.is_ascii_alphanumeric() || sign == '_' || !sign.is_ascii() && !is_blank(sign)
}
