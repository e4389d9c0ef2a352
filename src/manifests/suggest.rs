//! Suggests corrections for a misspelled name.

use std::collections::{BTreeSet, HashMap};

use crate::util::{Name, text::escape};

const MAX_SUGGESTIONS: usize = 3;
/// The number of times that a [`Suggester`] may compare a name with all known names.
const MAX_FULL_SCANS: usize = 25;

/// Returns "did you mean a or b?" with the `known_names` that are closest to `name`, or `None` if no name is similar.
pub fn suggest_similar_names(name: &str, known_names: impl IntoIterator<Item: AsRef<str>>) -> Option<String> {
    let name = name.to_lowercase();

    let mut candidates = Vec::new();
    for known_name in known_names {
        let known_name = known_name.as_ref();
        if let Some(distance) = compute_distance(&name, &known_name.to_lowercase()) {
            candidates.push((distance, known_name.to_owned()));
        }
    }
    candidates.sort();

    let (min_distance, _) = candidates.first()?;
    let closest = candidates.iter().take(MAX_SUGGESTIONS).filter(|(distance, _)| distance == min_distance);
    let suggestions: Vec<String> = closest.map(|(_, known_name)| escape(known_name)).collect();
    Some(format!("did you mean {}?", suggestions.join(" or ")))
}

/// Returns the edit distance between two similar names, or `None` if they are not similar. Names are also similar if
/// one contains the other, but such a match ranks below every match by edit distance.
fn compute_distance(name: &str, known_name: &str) -> Option<usize> {
    const MIN_SUBSTRING_LENGTH: usize = 3;

    let max_distance = (name.len() / 3).clamp(1, 3);
    if known_name.len().abs_diff(name.len()) <= max_distance {
        let distance = strsim::osa_distance(name, known_name);
        if distance <= max_distance {
            return Some(distance);
        }
    }

    let is_substring = name.len().min(known_name.len()) >= MIN_SUBSTRING_LENGTH
        && (known_name.contains(name) || name.contains(known_name));
    if is_substring { Some(max_distance + 1) } else { None }
}

/// An index for calling [`suggest_similar_names`] with many misspelled names. The total time grows with the sum of the
/// numbers of known and misspelled names, not with their product.
pub struct Suggester<'a> {
    known_names: &'a BTreeSet<String>,
    /// The known names, keyed by each of their deletion variants. Two names that are one edit apart share a variant.
    names_by_deletion_variant: HashMap<String, Vec<&'a str>>,
    remaining_full_scans: usize,
    cached_suggestions: HashMap<String, Option<String>>,
}

/// Returns `name` itself, and each string that results from deleting one of its characters.
fn generate_deletion_variants(name: &str) -> BTreeSet<String> {
    let mut variants = BTreeSet::from([name.to_owned()]);
    for (index, character) in name.char_indices() {
        variants.insert([&name[..index], &name[index + character.len_utf8()..]].concat());
    }
    variants
}

impl<'a> Suggester<'a> {
    pub fn new(known_names: &'a BTreeSet<String>) -> Self {
        let mut names_by_deletion_variant = HashMap::<String, Vec<&str>>::new();

        // Names over the length limit are skipped, because the memory for their variants grows quadratically.
        // Validation reports those names as invalid.
        for name in known_names.iter().filter(|name| name.len() <= Name::MAX_LENGTH) {
            for variant in generate_deletion_variants(&name.to_lowercase()) {
                names_by_deletion_variant.entry(variant).or_default().push(name);
            }
        }

        Self {
            known_names,
            names_by_deletion_variant,
            remaining_full_scans: MAX_FULL_SCANS,
            cached_suggestions: HashMap::new(),
        }
    }

    pub fn suggest(&mut self, name: &str) -> Option<String> {
        if let Some(suggestion) = self.cached_suggestions.get(name) {
            return suggestion.clone();
        }

        let variants = generate_deletion_variants(name);
        let candidates: BTreeSet<_> =
            variants.iter().filter_map(|variant| self.names_by_deletion_variant.get(variant)).flatten().collect();
        let mut suggestion = suggest_similar_names(name, candidates);

        if suggestion.is_none() && self.remaining_full_scans > 0 {
            self.remaining_full_scans -= 1;
            suggestion = suggest_similar_names(name, self.known_names);
        }

        self.cached_suggestions.insert(name.into(), suggestion.clone());
        suggestion
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggestion_prefers_small_edit_distance_to_substring() {
        assert_eq!(suggest_similar_names("lbi", ["lbi-server", "lib", "app"]).unwrap(), "did you mean lib?");
    }

    #[test]
    fn suggestion_lists_at_most_three_equally_close_names() {
        assert_eq!(suggest_similar_names("a0", ["a4", "a3", "a2", "a1"]).unwrap(), "did you mean a1 or a2 or a3?");
    }

    #[test]
    fn dissimilar_name_has_no_suggestion() {
        assert_eq!(suggest_similar_names("billing", ["lib", "app"]), None);
    }

    #[test]
    fn suggester_uses_only_index_after_full_scans_are_exhausted() {
        let known_names = BTreeSet::from(["pricing".to_owned()]);
        let mut suggester = Suggester::new(&known_names);
        suggester.remaining_full_scans = 1;

        assert!(suggester.suggest("pricing-service").is_some());
        assert!(suggester.suggest("pricing-client").is_none());
        assert!(suggester.suggest("prcing").is_some());
    }
}
