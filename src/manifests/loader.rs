//! Reads manifest files, parses them into JSON objects, and locates an object's field in its file.

use std::{
    cell::OnceCell,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytes;
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

use super::{
    diagnostic::{Diagnostic, FieldError},
    yaml::{self, Node},
};
use crate::util::text::escape;

const STDIN_PATH: &str = "-";
const MANIFEST_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// An object as parsed from a file, before validation.
pub struct RawManifest {
    /// A JSON pointer to the object, relative to the list of the file's documents.
    pub pointer: String,
    pub value: Value,
}

pub struct SourceFile {
    /// The file's name in error messages.
    pub name: String,
    /// The directory against which relative paths in the file are resolved.
    pub base_directory: PathBuf,
    /// The absolute path, or `None` for stdin.
    pub path: Option<PathBuf>,
    content: String,
    /// The list of the file's documents, with line numbers. It is kept in memory only for a file that has errors.
    documents: OnceCell<Option<Node>>,
}

impl SourceFile {
    /// Reads each of `paths`, which may be a file, a directory to search recursively, or `-` for stdin.
    pub fn open_all(paths: &[PathBuf]) -> io::Result<Vec<Self>> {
        let mut sources = Vec::new();
        for path in paths {
            if !path.is_dir() {
                sources.push(Self::open(path)?);
                continue;
            }

            for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(|entry| !is_hidden(entry)) {
                let entry_path = entry.map_err(io::Error::other)?.into_path();
                if has_manifest_extension(&entry_path) && !entry_path.is_dir() {
                    sources.push(Self::open(&entry_path)?);
                }
            }
        }
        Ok(sources)
    }

    fn open(path: &Path) -> io::Result<Self> {
        let is_stdin = path == Path::new(STDIN_PATH);
        let name = if is_stdin { "stdin".into() } else { escape(path.as_os_str().as_encoded_bytes()) };

        let content = if is_stdin { read_text(io::stdin()) } else { File::open(path).and_then(read_text) };
        let content = content.map_err(|error| io::Error::new(error.kind(), format!("cannot read {name}: {error}")))?;

        let absolute_path = std::path::absolute(path)?;
        let base_directory = absolute_path.parent().unwrap_or(&absolute_path).to_owned();
        let path = if is_stdin { None } else { Some(absolute_path) };
        Ok(Self { name, base_directory, path, content, documents: OnceCell::new() })
    }

    /// Returns the file's objects in order. Arrays and Kubernetes `List` objects are replaced by their items.
    pub fn parse_objects(&self) -> Result<Vec<RawManifest>, Diagnostic> {
        let documents = yaml::parse_documents(&self.content).map_err(|error| Diagnostic {
            file: self.name.clone(),
            line: error.line,
            message: format!("not valid YAML or JSON: {}", error.message),
        })?;

        let mut manifests = Vec::new();
        let mut stack = vec![(String::new(), documents.to_value())];
        while let Some((pointer, value)) = stack.pop() {
            match value {
                Value::Object(_) if is_list_object(&value) => {
                    let items = extract_list_items(value).map_err(|error| self.build_diagnostic(&pointer, error))?;
                    stack.push((pointer + "/items", Value::Array(items)));
                }
                Value::Object(_) => manifests.push(RawManifest { pointer, value }),
                Value::Array(items) => {
                    for (index, item) in items.into_iter().enumerate().rev() {
                        stack.push((format!("{pointer}/{index}"), item));
                    }
                }
                _ => {}
            }
        }
        Ok(manifests)
    }

    /// Locates `error`, which belongs to the object at `object_pointer`, in this file.
    pub fn build_diagnostic(&self, object_pointer: &str, error: FieldError) -> Diagnostic {
        let line = self.find_line(object_pointer, &error.pointer);

        Diagnostic { file: self.name.clone(), line, message: error.message }
    }

    /// Returns the line of the field at `field_pointer` in the object at `object_pointer`, or of its nearest ancestor.
    pub fn find_line(&self, object_pointer: &str, field_pointer: &str) -> u64 {
        let documents = self.documents.get_or_init(|| yaml::parse_documents(&self.content).ok());

        documents.as_ref().map_or(1, |documents| documents.find_line(&format!("{object_pointer}{field_pointer}")))
    }
}

/// The directory at which the search starts is never hidden, even if its name starts with a dot.
fn is_hidden(entry: &DirEntry) -> bool {
    entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
}

fn has_manifest_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();

    MANIFEST_EXTENSIONS.iter().any(|candidate| extension.eq_ignore_ascii_case(candidate))
}

/// Reads UTF-8 text, or UTF-16 text that starts with a byte order mark.
fn read_text(reader: impl Read) -> io::Result<String> {
    let mut text = String::new();
    DecodeReaderBytes::new(reader).read_to_string(&mut text)?;
    Ok(text)
}

fn is_list_object(value: &Value) -> bool {
    value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value.get("items").is_some()
}

/// As in kubectl, an item with neither `kind` nor `apiVersion` gets the type that the list names, such as `RepoList`.
fn extract_list_items(mut list: Value) -> Result<Vec<Value>, FieldError> {
    let mut items = match list["items"].take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => return Err(FieldError::from_field("/items", "must be a list")),
    };

    let item_kind = list["kind"].as_str().unwrap_or_default().trim_suffix("List");
    for item in &mut items {
        if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
            item["kind"] = item_kind.into();
            item["apiVersion"] = list["apiVersion"].clone();
        }
    }
    Ok(items)
}

/// Reads the file at `path`, which must contain exactly one object.
pub fn read_single_object(path: &Path) -> io::Result<Value> {
    let source = SourceFile::open(path)?;
    let manifests = source.parse_objects().map_err(io::Error::other)?;

    match <[RawManifest; 1]>::try_from(manifests) {
        Ok([manifest]) => Ok(manifest.value),
        Err(manifests) => {
            Err(io::Error::other(format!("{} contains {} objects; expected exactly one", source.name, manifests.len())))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;
    use tempfile::NamedTempFile;

    use super::*;

    fn create_file(content: &str) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, content).unwrap();
        file
    }

    #[test]
    fn parse_objects_flattens_lists_in_order() {
        let file = create_file("kind: List\nitems:\n- {kind: A}\n- {kind: B}\n---\nkind: C\n");

        let manifests = SourceFile::open(file.path()).unwrap().parse_objects().unwrap();

        let pointers: Vec<&str> = manifests.iter().map(|manifest| manifest.pointer.as_str()).collect();
        assert_eq!(pointers, ["/0/items/0", "/0/items/1", "/1"]);
    }

    #[test]
    fn item_without_type_gets_type_of_list() {
        let file = create_file("apiVersion: a/v1\nkind: RepoList\nitems: [{}]\n");

        assert_eq!(read_single_object(file.path()).unwrap(), json!({"apiVersion": "a/v1", "kind": "Repo"}));
    }

    #[test]
    fn list_whose_items_are_mapping_is_rejected() {
        let file = create_file("kind: List\nitems:\n  kind: Repo\n");

        let error = read_single_object(file.path()).unwrap_err().to_string();

        assert!(error.ends_with(":2: items must be a list"), "{error}");
    }

    #[test]
    fn open_all_skips_hidden_files_and_other_extensions() {
        let directory = tempfile::tempdir().unwrap();
        for name in ["a.YML", ".hidden.yaml", "README.md"] {
            fs::write(directory.path().join(name), "").unwrap();
        }

        let sources = SourceFile::open_all(&[directory.path().into()]).unwrap();

        assert_eq!(sources.len(), 1);
        assert!(sources[0].name.ends_with("a.YML"));
    }

    #[test]
    fn read_single_object_rejects_multiple_objects() {
        assert!(read_single_object(create_file("kind: A\n").path()).is_ok());
        assert!(read_single_object(create_file("kind: A\n---\nkind: B\n").path()).is_err());
    }
}
