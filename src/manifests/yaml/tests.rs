//! The expected values are those of kubectl, which `kubectl label --local -f FILE a=b -o json` prints.

use serde_json::{Value, json};

use super::*;

#[track_caller]
fn parse_value(text: &str) -> Value {
    parse_documents(text).unwrap().to_value()[0].take()
}

#[track_caller]
fn assert_error(text: &str, line: u64, message: &str) {
    let error = parse_documents(text).err().expect("the text is invalid");
    assert!(error.message.contains(message), "{error:?}");
    assert_eq!(error.line, line, "{error:?}");
}

#[test]
fn integers_are_read_in_each_radix() {
    let value = parse_value("[0400, -010, 0o17, 0x1F, 0XfF, 0b11, +7, 0, 1_000, 0_7]");
    assert_eq!(value, json!([256, -8, 15, 31, 255, 3, 7, 0, 1000, 7]));
}

#[test]
fn whole_floats_become_integers() {
    assert_eq!(parse_value("[1.0, 1e3, 089, 2., 1.5, .5, 1_0.2_5]"), json!([1, 1000, 89, 2, 1.5, 0.5, 10.25]));
}

#[test]
fn booleans_have_yaml_1_1_spellings() {
    let value = parse_value("[yes, Y, On, TRUE, no, n, OFF, yEs, tRUE]");
    assert_eq!(value, json!([true, true, true, true, false, false, false, "yEs", "tRUE"]));
}

#[test]
fn sexagesimals_dates_and_near_numbers_are_strings() {
    for text in ["1:30", "190:20:30.15", "2027-01-09", "1.2.3", "0x", "_1", "._5", "1e999", "+inf", "nan", "nULL"] {
        assert_eq!(parse_value(&format!("key: {text}"))["key"], text);
    }
}

#[test]
fn quoted_and_block_scalars_are_strings() {
    assert_eq!(parse_value("- '0400'\n- \"yes\"\n- |-\n  1\n"), json!(["0400", "yes", "1"]));
}

#[test]
fn tags_select_type() {
    let value = parse_value("[!!str 0400, !!int '010', !!float 1, !!bool 'on', !!binary aGk=, !custom 1]");
    assert_eq!(value, json!(["0400", 8, 1, true, "hi", "1"]));
}

#[test]
fn value_that_contradicts_tag_is_rejected() {
    assert_error("a: !!int text", 1, "tag");
}

#[test]
fn infinity_is_rejected() {
    assert_error("a: 1\nb: -.inf", 2, "infinity");
}

#[test]
fn keys_are_resolved_like_values() {
    let value = parse_value("{on: a, 010: b, 1.50: c, 'no': d}");
    assert_eq!(value, json!({"true": "a", "8": "b", "1.5": "c", "no": "d"}));
}

#[test]
fn null_key_is_rejected() {
    assert_error("~: a", 1, "must not be null");
}

#[test]
fn unrendered_template_is_rejected() {
    assert_error("a: {{ .Values.a }}", 1, "render it first");
}

#[test]
fn duplicate_key_is_rejected_with_both_lines() {
    assert_error("a: 1\nb: 2\n'a': 3", 3, "`a` is a duplicate of the key on line 1");
}

#[test]
fn merge_key_overrides_earlier_keys_but_not_later_keys() {
    let value = parse_value("base: &base {a: 1, b: 1}\nmerged: {a: 2, <<: *base, b: 2}");
    assert_eq!(value["merged"], json!({"a": 1, "b": 2}));
}

#[test]
fn first_mapping_in_merge_list_has_precedence() {
    assert_eq!(parse_value("<<: [{a: 1}, {a: 2, b: 2}]"), json!({"a": 1, "b": 2}));
}

#[test]
fn quoted_merge_key_is_ordinary_key() {
    assert_eq!(parse_value("'<<': {a: 1}"), json!({"<<": {"a": 1}}));
}

#[test]
fn merge_of_scalar_is_rejected() {
    assert_error("<<: 1", 1, "must be a mapping");
}

#[test]
fn recursive_alias_is_rejected() {
    assert_error("a: &a [*a]", 1, "inside its own anchor");
}

#[test]
fn exponential_alias_expansion_is_rejected() {
    let mut text = String::from("[&a0 text");
    for level in 0..40 {
        text += &format!(", &a{} [*a{level}, *a{level}]", level + 1);
    }
    assert_error(&(text + "]"), 1, "aliases expand to more than");
}

#[test]
fn excessive_depth_through_aliases_is_rejected() {
    let nest = |value: &str| format!("{}{value}{}", "[".repeat(60), "]".repeat(60));
    assert_error(&format!("a: &a {}\nb: {}", nest("1"), nest("*a")), 2, "nesting depth");
}

#[test]
fn document_without_start_marker_is_rejected() {
    assert_error("a: 1\n...\nb: 2\n", 3, "start it with `---`");
}

#[test]
fn colon_before_flow_indicator_is_rejected() {
    for text in ["[echo, é, Error:]", "{a:, b: 1}"] {
        assert_error(text, 1, "ambiguous");
    }
}

#[test]
fn next_line_character_is_rejected() {
    assert_error("a: 1\nb: 'c\u{85}d'", 2, "U+0085");
}

#[test]
fn syntax_error_names_nearby_no_break_space() {
    assert_error("a:\u{a0}1\nb: 2", 2, "line 1 has a no-break space");
}

#[test]
fn each_document_may_start_with_byte_order_mark() {
    assert_eq!(parse_documents("a: 1\n---\n\u{feff}b: 2").unwrap().to_value(), json!([{"a": 1}, {"b": 2}]));
}

#[test]
fn concatenated_json_objects_are_separate_documents() {
    let documents = parse_documents("{\"a\": 1}{\"b\": 2}\n{\n\"c\": \"\\ud83d\\ude00\\/\"}\n").unwrap();

    assert_eq!(documents.to_value(), json!([{"a": 1}, {"b": 2}, {"c": "😀/"}]));
    assert_eq!(documents.find_line("/2/c"), 3);
}

#[test]
fn find_line_resolves_keys_and_list_indexes() {
    assert_eq!(parse_documents("spec:\n  branches:\n  - a\n  - b\n").unwrap().find_line("/0/spec/branches/1"), 4);
}

#[test]
fn find_line_falls_back_to_nearest_ancestor() {
    assert_eq!(parse_documents("kind: Repo\nspec:\n  url: a\n").unwrap().find_line("/0/spec/missing/url"), 2);
}
