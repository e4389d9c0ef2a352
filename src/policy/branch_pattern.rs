//! Matches branch names against glob patterns, and computes the intersection of two lists of patterns.
//!
//! The syntax is git's wildmatch, in which `*` also matches slashes.

use std::collections::BTreeSet;

use gix::glob::wildmatch::Mode;

use crate::util::text;

// The intersection of two patterns can grow exponentially with the number of wildcards, and users write the patterns.
const MAX_SEARCH_STEPS: usize = 100_000;
const MAX_OVERLAP_COUNT: usize = 512;

const MAX_DISPLAYED_PATTERNS: usize = 10;

/// Lists `patterns` for use in a message.
pub fn format_patterns(patterns: &[String]) -> String {
    text::format_list(patterns.iter().map(text::escape), MAX_DISPLAYED_PATTERNS)
}

pub fn matches_any_pattern(patterns: &[String], branch: &[u8]) -> bool {
    patterns.iter().any(|pattern| matches_glob(strip_heads_prefix(pattern).as_bytes(), branch))
}

fn matches_glob(glob: &[u8], text: &[u8]) -> bool {
    gix::glob::wildmatch(glob.into(), text.into(), Mode::empty())
}

fn strip_heads_prefix(pattern: &str) -> &str {
    pattern.trim_prefix("refs/heads/")
}

/// Returns sorted patterns that match the branches that match both `first` and `second`. For example, `agent/*` and
/// `*-42` give `agent/*-42`.
///
/// The result never matches another branch. It omits branches only if the search for partial overlaps exceeds
/// [`MAX_SEARCH_STEPS`] or [`MAX_OVERLAP_COUNT`].
pub fn intersect_patterns(first: &[String], second: &[String]) -> Vec<String> {
    let mut intersection = BTreeSet::new();
    let first_remainder = move_covered_patterns(first, second, &mut intersection);
    let second_remainder = move_covered_patterns(second, first, &mut intersection);

    let mut search = OverlapSearch::default();
    for first_tokens in &first_remainder {
        for second_tokens in &second_remainder {
            search.collect_overlaps(first_tokens, second_tokens);
        }
    }

    intersection.extend(remove_redundant_patterns(search.overlaps).iter().map(|tokens| format_pattern(tokens)));
    Vec::from_iter(intersection)
}

/// Returns true if each of `inner_patterns` matches only branches that one of `outer_patterns` matches.
pub fn covers_all_patterns(outer_patterns: &[String], inner_patterns: &[String]) -> bool {
    move_covered_patterns(inner_patterns, outer_patterns, &mut BTreeSet::new()).is_empty()
}

/// Adds each of `patterns` that one of `other_patterns` covers to `intersection`. Returns the tokens of the rest.
fn move_covered_patterns(
    patterns: &[String],
    other_patterns: &[String],
    intersection: &mut BTreeSet<String>,
) -> Vec<Vec<Token>> {
    let other_patterns: Vec<_> = other_patterns.iter().map(|pattern| parse_pattern(pattern)).collect();

    let mut remainder = Vec::new();
    for pattern in patterns {
        let tokens = parse_pattern(pattern);
        if other_patterns.iter().any(|other_tokens| covers_pattern(other_tokens, &tokens)) {
            intersection.insert(pattern.clone());
        } else {
            remainder.push(tokens);
        }
    }
    remainder
}

fn remove_redundant_patterns(patterns: Vec<Vec<Token>>) -> Vec<Vec<Token>> {
    let mut retained: Vec<Vec<Token>> = Vec::new();
    for pattern in patterns {
        if !retained.iter().any(|other| covers_pattern(other, &pattern)) {
            retained.retain(|other| !covers_pattern(&pattern, other));
            retained.push(pattern);
        }
    }
    retained
}

#[derive(Clone, PartialEq)]
enum Token {
    /// `*`, which matches any sequence of bytes. Every other token matches one byte.
    Star,
    /// `?`.
    AnyByte,
    Literal(u8),
    /// The text of a character class, such as `[0-9]`.
    Class(Vec<u8>),
}

impl Token {
    /// Returns true if `self` matches one byte, and matches every byte that `other` matches.
    fn covers_token(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Star, _) | (_, Self::Star) => false,
            (Self::AnyByte, _) => true,
            (Self::Class(class), Self::Literal(byte)) => matches_glob(class, &[*byte]),
            _ => self == other,
        }
    }

    /// Returns a token for the bytes that two single-byte tokens both match, or `None` if there are none.
    fn intersect_token(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            _ if self.covers_token(other) => Some(other.clone()),
            _ if other.covers_token(self) => Some(self.clone()),
            (Self::Class(first), Self::Class(second)) => intersect_classes(first, second),
            _ => None,
        }
    }
}

/// Returns a class of the printable ASCII characters that both classes match.
fn intersect_classes(first: &[u8], second: &[u8]) -> Option<Token> {
    let mut members = Vec::new();
    for byte in (b'!'..=b'~').filter(|byte| matches_glob(first, &[*byte]) && matches_glob(second, &[*byte])) {
        if !byte.is_ascii_alphanumeric() {
            members.push(b'\\');
        }
        members.push(byte);
    }

    if members.is_empty() { None } else { Some(Token::Class([b"[", members.as_slice(), b"]"].concat())) }
}

fn parse_pattern(pattern: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut text = strip_heads_prefix(pattern).as_bytes();
    loop {
        let (token, length) = match text {
            [] => return tokens,
            [b'*', ..] => (Token::Star, text.iter().take_while(|byte| **byte == b'*').count()),
            [b'?', ..] => (Token::AnyByte, 1),
            [b'[', ..] => {
                let length = get_class_length(text);
                (Token::Class(text[..length].to_vec()), length)
            }
            [b'\\', byte, ..] => (Token::Literal(*byte), 2),
            [byte, ..] => (Token::Literal(*byte), 1),
        };
        tokens.push(token);
        text = &text[length..];
    }
}

/// Returns the length of the character class at the start of `text`, or of all of `text` if the class is not closed.
fn get_class_length(text: &[u8]) -> usize {
    let first_member_index = if matches!(text.get(1), Some(b'!' | b'^')) { 2 } else { 1 };

    let mut index = first_member_index;
    while index < text.len() {
        index += match &text[index..] {
            // As the first member, `]` is a literal.
            [b']', ..] if index > first_member_index => return index + 1,
            [b'\\', ..] => 2,
            // A named class, such as `[:digit:]`.
            [b'[', b':', rest @ ..] => match rest.iter().position(|byte| *byte == b']') {
                Some(end_index) if rest[..end_index].ends_with(b":") => end_index + 3,
                _ => 1,
            },
            _ => 1,
        };
    }
    text.len()
}

fn format_pattern(tokens: &[Token]) -> String {
    let mut text = Vec::new();
    for token in tokens {
        match token {
            Token::Star => text.push(b'*'),
            Token::AnyByte => text.push(b'?'),
            Token::Literal(byte @ (b'*' | b'?' | b'[' | b'\\')) => text.extend([b'\\', *byte]),
            Token::Literal(byte) => text.push(*byte),
            Token::Class(class) => text.extend(class),
        }
    }
    String::from_utf8_lossy(&text).into()
}

/// Returns true if `outer` matches every branch that `inner` matches. May return false for such a pair if the reason is
/// not evident token by token, as for `?*` and `*a`.
fn covers_pattern(mut outer: &[Token], mut inner: &[Token]) -> bool {
    // The tokens after the last `*` of `outer`, and the tokens of `inner` that this `*` has not consumed.
    let mut backtrack_point = None;
    loop {
        match (outer, inner) {
            ([], []) => return true,
            ([Token::Star, outer_rest @ ..], _) => {
                outer = outer_rest;
                backtrack_point = Some((outer, inner));
            }
            ([outer_token, outer_rest @ ..], [inner_token, inner_rest @ ..])
                if outer_token.covers_token(inner_token) =>
            {
                outer = outer_rest;
                inner = inner_rest;
            }
            _ => {
                let Some((after_star, [_, unconsumed @ ..])) = backtrack_point else { return false };
                outer = after_star;
                inner = unconsumed;
                backtrack_point = Some((outer, inner));
            }
        }
    }
}

/// A depth-first search for the ways in which two patterns can match the same text.
#[derive(Default)]
struct OverlapSearch {
    /// Matches the text that both patterns have consumed so far.
    prefix: Vec<Token>,
    overlaps: Vec<Vec<Token>>,
    step_count: usize,
}

impl OverlapSearch {
    fn collect_overlaps(&mut self, first: &[Token], second: &[Token]) {
        self.step_count += 1;
        if self.step_count > MAX_SEARCH_STEPS || self.overlaps.len() >= MAX_OVERLAP_COUNT {
            return;
        }

        match (first, second) {
            ([], []) => self.overlaps.push(self.prefix.clone()),
            // Both stars match the same text, until either of them ends.
            ([Token::Star, first_rest @ ..], [Token::Star, second_rest @ ..]) => {
                self.collect_after_token(Token::Star, first_rest, second);
                self.collect_after_token(Token::Star, first, second_rest);
            }
            // The star either ends here, or consumes the next token of the other pattern.
            ([Token::Star, first_rest @ ..], _) => {
                self.collect_overlaps(first_rest, second);
                if let [token, second_rest @ ..] = second {
                    self.collect_after_token(token.clone(), first, second_rest);
                }
            }
            (_, [Token::Star, ..]) => self.collect_overlaps(second, first),
            ([first_token, first_rest @ ..], [second_token, second_rest @ ..]) => {
                if let Some(token) = first_token.intersect_token(second_token) {
                    self.collect_after_token(token, first_rest, second_rest);
                }
            }
            ([], _) | (_, []) => {}
        }
    }

    fn collect_after_token(&mut self, token: Token, first: &[Token], second: &[Token]) {
        self.prefix.push(token);
        self.collect_overlaps(first, second);
        self.prefix.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn intersect_pair(first: &str, second: &str) -> Vec<String> {
        intersect_patterns(&[first.into()], &[second.into()])
    }

    #[test]
    fn partly_overlapping_patterns_are_combined() {
        assert_eq!(intersect_pair("agent/*", "*-42"), ["agent/*-42"]);
    }

    #[test]
    fn prefix_and_suffix_may_share_characters() {
        assert_eq!(intersect_pair("a/*", "*/b"), ["a/*/b", "a/b"]);
    }

    #[test]
    fn disjoint_patterns_have_empty_intersection() {
        assert!(intersect_pair("agent/*", "release/*").is_empty());
    }

    #[test]
    fn question_mark_does_not_cover_star() {
        assert_eq!(intersect_pair("agent/*", "agent/?"), ["agent/?"]);
    }

    #[test]
    fn intersection_matches_exactly_the_branches_that_match_both_patterns() {
        let patterns = ["*", "a*", "*b", "a*b", "*a*", "*/*", "?b*", "a/**", "[ab]*", "[!a]?", "*[[:alpha:]]", "a/b"];
        let mut branches = vec![String::new()];
        for _ in 0..4 {
            let longer_branches: Vec<_> =
                branches.iter().flat_map(|branch| ['a', 'b', '/'].map(|suffix| format!("{branch}{suffix}"))).collect();
            branches.extend(longer_branches);
        }

        for first in patterns {
            for second in patterns {
                let intersection = intersect_pair(first, second);
                for branch in &branches {
                    let expected = [first, second].iter().all(|glob| matches_glob(glob.as_bytes(), branch.as_bytes()));
                    let actual = matches_any_pattern(&intersection, branch.as_bytes());
                    assert_eq!(actual, expected, "{branch} for {first} and {second}: {intersection:?}");
                }
            }
        }
    }

    #[test]
    fn intersection_of_two_lists_has_every_combination() {
        let prefixes: Vec<_> = (0..16).map(|index| format!("team{index}/*")).collect();
        let suffixes: Vec<_> = (0..16).map(|index| format!("*-{index}")).collect();

        assert_eq!(intersect_patterns(&prefixes, &suffixes).len(), 256);
    }

    #[test]
    fn intersection_of_many_wildcards_is_bounded() {
        let intersection = intersect_pair(&format!("{}*", "*a".repeat(100)), &format!("{}*", "*b".repeat(100)));

        assert!(intersection.len() <= MAX_OVERLAP_COUNT);
    }
}
