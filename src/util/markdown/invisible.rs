//! Removes the characters that can hide text from a person, and keeps those that a writing system or an emoji needs.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Terminal escape sequences: CSI and OSC.
const ESCAPE_SEQUENCE: &str = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)";
const INVISIBLE_CHAR: &str = r"[[\p{Cc}\p{Default_Ignorable_Code_Point}\x{FFF9}-\x{FFFB}]--[\n\t]]";

/// Sequences in which an invisible character changes how the preceding character is displayed. Each sequence has few
/// invisible characters for each visible character, so it cannot carry a hidden message.
const SHAPING_SEQUENCES: [&str; 5] = [
    // An ideographic variation sequence.
    r"\p{Han}[\x{E0100}-\x{E01EF}]",
    // A Persian suffix after a Latin word.
    r"[0-9A-Za-z]\x{200C}\p{Arabic}\x{200C}?",
    // A keycap emoji.
    r"[0-9#*]\x{FE0F}\x{20E3}",
    // The flag of a subdivision of the United Kingdom.
    r"\x{1F3F4}\x{E0067}\x{E0062}[\x{E0061}-\x{E007A}]{3}\x{E007F}",
    // Joiners, word separators and variation selectors, as in Persian, Hindi, Khmer, Mongolian and emoji.
    r"[[\pL\pM\pN\pP\pS\p{Extended_Pictographic}]--[\p{ASCII}\p{Default_Ignorable_Code_Point}]][\x{034F}\x{180B}-\x{180F}\x{200B}-\x{200D}\x{2060}\x{FE00}-\x{FE0F}]{1,2}",
];

/// The marks, embeddings and isolates that order bidirectional text. The overrides, which reverse letters, are absent.
const DIRECTION_CONTROLS: &str = r"[\x{061C}\x{200E}\x{200F}\x{202A}-\x{202C}\x{2066}-\x{2069}]+";
const MAX_CONSECUTIVE_DIRECTION_CONTROLS: usize = 2;

static SPECIAL_SEQUENCE_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    let shaping = SHAPING_SEQUENCES.join("|");
    let pattern = format!(
        r"(?<shaping>{shaping})|(?<direction>{DIRECTION_CONTROLS})|(?<separator>[\p{{Zl}}\p{{Zp}}])|{ESCAPE_SEQUENCE}|{INVISIBLE_CHAR}"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

static RIGHT_TO_LEFT_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\pL&&[\p{Arabic}\p{Hebrew}\p{Syriac}\p{Thaana}\p{Nko}\p{Adlam}]]").expect("the pattern is valid")
});

/// Removes terminal escape sequences and invisible characters, except newlines, tabs, and the characters that affect
/// how the text around them is displayed.
pub fn strip_invisible_chars(text: &str) -> String {
    // Most text is printable ASCII, and does not need the regular expressions to be compiled.
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t')) {
        return text.into();
    }

    let has_right_to_left_text = RIGHT_TO_LEFT_REGEX.is_match(text);
    let get_replacement = |captures: &Captures| -> String {
        if let Some(sequence) = captures.name("shaping") {
            sequence.as_str().into()
        } else if has_right_to_left_text && let Some(controls) = captures.name("direction") {
            controls.as_str().chars().take(MAX_CONSECUTIVE_DIRECTION_CONTROLS).collect()
        } else if captures.name("separator").is_some() {
            " ".into()
        } else {
            String::new()
        }
    };

    SPECIAL_SEQUENCE_REGEX.replace_all(text, get_replacement).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_that_writing_systems_need_are_kept() {
        for (name, text) in [
            ("Persian", "می\u{200c}خواهم"),
            ("Persian suffix", "API\u{200c}ها"),
            ("Sinhala", "ශ්\u{200d}රී"),
            ("Khmer", "ខ្ញុំ\u{200b}ចង់"),
            ("Mongolian", "ᠬᠠᠷ\u{180e}ᠠ"),
            ("Japanese", "葛\u{e0100}城"),
            ("Hebrew", "שלום C++\u{200e} עולם"),
            ("Arabic number sign", "\u{600}١٢"),
            ("family emoji", "👩\u{200d}👩\u{200d}👧"),
            ("flag emoji", "🏳\u{fe0f}\u{200d}🌈"),
            ("keycap emoji", "1\u{fe0f}\u{20e3}"),
            ("Scottish flag", "🏴\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}"),
            ("icon font", "\u{e0a0} main"),
        ] {
            assert_eq!(strip_invisible_chars(text), text, "{name}");
        }
    }

    #[test]
    fn invisible_characters_in_ascii_text_are_removed() {
        let text = "a\u{200b}\u{200d}\u{e0041}\u{fe0f}\u{202e}\u{2066}\u{ad}b\x1b[31m\r\0\n\tc";
        assert_eq!(strip_invisible_chars(text), "ab\n\tc");
    }

    #[test]
    fn message_in_variation_selectors_or_tags_is_removed() {
        assert_eq!(strip_invisible_chars("😀\u{e0158}\u{e0155}\u{e015c}"), "😀");
        assert_eq!(strip_invisible_chars("🏴\u{e006f}\u{e0062}\u{e0065}\u{e0079}\u{e007f}"), "🏴");
    }

    #[test]
    fn long_sequence_of_joiners_is_shortened() {
        assert_eq!(strip_invisible_chars(&format!("é{}", "\u{200c}".repeat(100))), "é\u{200c}\u{200c}");
    }

    #[test]
    fn direction_override_is_removed_from_right_to_left_text() {
        assert_eq!(strip_invisible_chars("שלום \u{202e}txt.exe"), "שלום txt.exe");
    }
}
