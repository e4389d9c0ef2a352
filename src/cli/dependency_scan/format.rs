//! Recognizes a manifest by its path, and selects its parser.

use super::{
    cargo,
    findings::{Findings, SyntaxError},
    go, npm, python,
};
use crate::git::gitmodules;

const VENDOR_DIRECTORIES: [&str; 2] = ["node_modules", "vendor"];
const REQUIREMENTS_EXTENSIONS: [&str; 3] = [".txt", ".in", ".pip"];
/// A requirements file has one of these in its name, or in the name of a parent directory.
const REQUIREMENTS_KEYWORDS: [&str; 3] = ["requirement", "constraints", "reqs"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ManifestFormat {
    Gitmodules,
    PackageJson,
    PnpmWorkspace,
    Cargo,
    GoMod,
    PythonToml,
    SetupPy,
    SetupCfg,
    PipRequirements,
}

impl ManifestFormat {
    /// `path` is relative to the root of the clone.
    pub fn from_path(path: &str) -> Option<Self> {
        let (directory, file_name) = path.rsplit_once('/').unwrap_or(("", path));
        if directory.split('/').any(|component| VENDOR_DIRECTORIES.contains(&component)) {
            return None;
        }

        match file_name {
            ".gitmodules" if directory.is_empty() => Some(Self::Gitmodules),
            "package.json" => Some(Self::PackageJson),
            "pnpm-workspace.yaml" => Some(Self::PnpmWorkspace),
            "Cargo.toml" => Some(Self::Cargo),
            "config.toml" | "config" if directory.rsplit('/').next() == Some(".cargo") => Some(Self::Cargo),
            "go.mod" | "go.work" => Some(Self::GoMod),
            "pyproject.toml" | "Pipfile" | "uv.toml" => Some(Self::PythonToml),
            "setup.py" => Some(Self::SetupPy),
            "setup.cfg" => Some(Self::SetupCfg),
            _ if is_requirements_file(path) => Some(Self::PipRequirements),
            _ => None,
        }
    }

    /// A syntax error becomes a warning. The dependencies that were found before it are kept.
    pub fn parse_manifest(self, text: &str) -> Findings {
        let mut findings = Findings::default();
        if let Err(error) = self.run_parser(text, &mut findings) {
            findings.warnings.push(error.to_string());
        }
        findings
    }

    fn run_parser(self, text: &str, findings: &mut Findings) -> Result<(), SyntaxError> {
        match self {
            Self::Gitmodules => parse_gitmodules(text, findings)?,
            Self::PackageJson => npm::parse_package_json(text, findings)?,
            Self::PnpmWorkspace => npm::parse_pnpm_workspace(text, findings)?,
            Self::Cargo => cargo::parse_manifest(text, findings)?,
            Self::GoMod => go::parse_go_mod(text, findings)?,
            Self::PythonToml => python::parse_project_toml(text, findings)?,
            Self::SetupPy => python::parse_setup_py(text, findings),
            Self::SetupCfg => python::parse_setup_cfg(text, findings),
            Self::PipRequirements => python::parse_requirements(text, findings),
        }
        Ok(())
    }
}

fn is_requirements_file(path: &str) -> bool {
    let path = path.to_lowercase();

    REQUIREMENTS_EXTENSIONS.iter().any(|extension| path.ends_with(extension))
        && REQUIREMENTS_KEYWORDS.iter().any(|keyword| path.contains(keyword))
}

fn parse_gitmodules(text: &str, findings: &mut Findings) -> Result<(), SyntaxError> {
    if text.lines().any(|line| line.trim_end().contains('\r')) {
        findings.warnings.push("has a line that ends with CR alone, which git does not treat as a line break".into());
    }

    let submodules = gitmodules::parse_gitmodules(text.as_bytes());
    for submodule in submodules.ok_or(SyntaxError { syntax: "git configuration", line: None })? {
        findings.add_git_url(&submodule.url);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_path_skips_vendored_manifests() {
        assert_eq!(ManifestFormat::from_path("web/package.json"), Some(ManifestFormat::PackageJson));
        assert_eq!(ManifestFormat::from_path("web/node_modules/lib/package.json"), None);
    }

    #[test]
    fn from_path_recognizes_requirements_by_file_or_directory_name() {
        for path in ["dev-requirements.in", "Requirements.txt", "requirements/web/base.txt", "reqs/test.pip"] {
            assert_eq!(ManifestFormat::from_path(path), Some(ManifestFormat::PipRequirements), "{path}");
        }
    }

    #[test]
    fn from_path_skips_unrelated_files() {
        for path in ["notes.txt", "requirements.md", "config.toml", "fixtures/.gitmodules"] {
            assert_eq!(ManifestFormat::from_path(path), None, "{path}");
        }
    }

    #[test]
    fn gitmodules_with_carriage_returns_only_is_reported() {
        let findings = ManifestFormat::Gitmodules.parse_manifest("[submodule \"a\"]\rpath = a\rurl = ../a\r");
        assert_eq!(findings.warnings.len(), 1);
    }

    #[test]
    fn syntax_error_is_reported_by_line_without_content() {
        for (format, text, syntax) in [
            (ManifestFormat::PackageJson, "{\nhunter2", "JSON"),
            (ManifestFormat::PnpmWorkspace, "a: b\nhunter2: c: d", "YAML"),
            (ManifestFormat::Cargo, "[dependencies]\nhunter2", "a Cargo manifest"),
            (ManifestFormat::PythonToml, "[project]\nhunter2", "TOML"),
            (ManifestFormat::GoMod, "module a\nrequire \"hunter2", "a Go module file"),
        ] {
            assert_eq!(format.parse_manifest(text).warnings, [format!("cannot be parsed as {syntax} (line 2)")]);
        }
    }
}
