//! Poetry keeps a project's virtualenv in a cache, under a name that is made from the project's path.

use std::path::{Path, PathBuf};

use base64::Engine;
use sha2::{Digest, Sha256};

use crate::model::files;

/// Poetry prefers a virtualenv that it finds here.
pub const IN_PROJECT: &str = ".venv";

/// Found by name, because asking Poetry would run the project's plugins outside the sandbox.
pub fn environment_of(project: &Path) -> Option<PathBuf> {
    if !project.join("poetry.lock").exists() || project.join(IN_PROJECT).exists() {
        return None;
    }
    let digest = Sha256::digest(project.as_os_str().as_encoded_bytes());
    let infix = format!(
        "-{}-py",
        &base64::engine::general_purpose::URL_SAFE.encode(digest)[..8]
    );
    let is_its_own = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.to_string_lossy().contains(&infix))
    };
    let environments = folders()
        .into_iter()
        .flat_map(|folder| files::children(&folder));
    // There is one for each version of Python that has been used.
    let latest = environments
        .filter(is_its_own)
        .max_by_key(|path| files::changed_at(path))?;
    Some(files::resolved(&latest))
}

/// Where the virtualenvs may be.
fn folders() -> Vec<PathBuf> {
    let settings_file = files::in_home("XDG_CONFIG_HOME", ".config").join("pypoetry/config.toml");
    let settings = files::read_text(&settings_file).unwrap_or_default();
    let settings: serde_json::Value = toml::from_str(&settings).unwrap_or_default();
    let setting = |variable: &str, pointer: &str| {
        let in_file = || settings.pointer(pointer)?.as_str().map(PathBuf::from);
        std::env::var_os(variable)
            .map(PathBuf::from)
            .or_else(in_file)
    };
    let caches = [
        setting("POETRY_CACHE_DIR", "/cache-dir"),
        Some(files::in_home("XDG_CACHE_HOME", ".cache").join("pypoetry")),
        Some(files::home().join("Library/Caches/pypoetry")),
    ];
    let in_caches = caches
        .into_iter()
        .flatten()
        .map(|cache| cache.join("virtualenvs"));
    in_caches
        .chain(setting("POETRY_VIRTUALENVS_PATH", "/virtualenvs/path"))
        .collect()
}
