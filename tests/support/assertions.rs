//! Assertions on the substrings of a text, such as a command's output.

#[track_caller]
pub fn assert_contains(text: &str, substrings: &[&str]) {
    for substring in substrings {
        assert!(text.contains(substring), "expected the substring {substring:?} in:\n{text}");
    }
}

#[track_caller]
pub fn assert_not_contains(text: &str, substrings: &[&str]) {
    for substring in substrings {
        assert!(!text.contains(substring), "found the unexpected substring {substring:?} in:\n{text}");
    }
}
