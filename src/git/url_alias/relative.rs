//! Resolves the relative URL of a submodule.

/// Resolves a submodule's `url` against its superproject's `base_url`, as git does. Returns `url` unchanged unless it
/// starts with `./` or `../`.
pub fn resolve_relative_url(base_url: &str, mut url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.into();
    }

    let mut base_url = base_url.trim_end_matches('/');
    let mut separator = "/";
    while let Some((segment @ ("." | ".."), remainder)) = url.split_once('/') {
        url = remainder;
        if segment == ".."
            && let Some(index) = base_url.rfind(['/', ':'])
        {
            separator = &base_url[index..=index];
            base_url = &base_url[..index];
        }
    }
    format!("{base_url}{separator}{url}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_url_resolves_like_git() {
        for (base_url, url, expected) in [
            ("https://example.com/acme/app.git", "../lib.git", "https://example.com/acme/lib.git"),
            ("git@example.com:acme/app", "../../other/lib", "git@example.com:other/lib"),
            ("/srv/app/", "./lib", "/srv/app/lib"),
        ] {
            assert_eq!(resolve_relative_url(base_url, url), expected);
        }
    }
}
