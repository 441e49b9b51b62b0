//! Saving downloads with the user's own caches, which no child can write to.
//!
//! What a lock file names is copied into the private home. A tool without a lock file is told of the user's cache, if
//! it can use one that is read-only.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use base64::Engine;

use crate::model::{files, regex, text};
use crate::process::sandbox::places;

/// Each cache's usual place, and the variable that names it, with what goes before the path.
const READ_ONLY_CACHES: [(&str, &str, &str); 3] = [
    (".gradle/caches/modules-2", "GRADLE_RO_DEP_CACHE", ""),
    (".m2/repository", "MAVEN_OPTS", "-Dmaven.repo.local.tail="),
    (".nuget/packages", "NUGET_FALLBACK_PACKAGES", ""),
];

/// Where Poetry, Pipenv and Hatch keep a project's environment, under a name that starts with the project's.
const VIRTUALENVS: [&str; 4] = [
    ".cache/pypoetry/virtualenvs",
    "Library/Caches/pypoetry/virtualenvs",
    ".local/share/virtualenvs",
    ".local/share/hatch/env/virtual",
];

pub struct ReadOnlyCache {
    pub usual: &'static str,
    pub actual: PathBuf,
    variable: &'static str,
    prefix: &'static str,
}

impl ReadOnlyCache {
    pub fn all() -> impl Iterator<Item = Self> {
        READ_ONLY_CACHES
            .into_iter()
            .filter_map(|(usual, variable, prefix)| {
                Some(Self {
                    usual,
                    actual: places::of_user(usual).canonicalize().ok()?,
                    variable,
                    prefix,
                })
            })
    }

    /// What tells the tool that the cache is at `place`.
    pub fn variable(&self, place: &Path) -> (String, Option<OsString>) {
        // Gradle is given the folder above.
        let place = place
            .parent()
            .filter(|_| place.ends_with("modules-2"))
            .unwrap_or(place);
        let mut value = OsString::new();
        if let Some(options) = std::env::var_os(self.variable).filter(|_| !self.prefix.is_empty()) {
            value.push(options);
            value.push(" ");
        }
        value.push(self.prefix);
        value.push(place);
        (self.variable.to_owned(), Some(value))
    }
}

/// The usual places of the downloads that checks need: Cargo and Go build straight from their caches.
pub fn for_checks(lock_file: &Path) -> Vec<PathBuf> {
    let read = || files::read_text(lock_file).unwrap_or_default();
    if lock_file.ends_with("Cargo.lock") {
        crates(&read())
    } else if lock_file.ends_with("go.sum") {
        go_modules(&read())
    } else {
        Vec::new()
    }
}

/// The usual places of the downloads that only an install needs. npm files them under their checksums.
pub fn for_install(lock_file: &Path) -> Vec<PathBuf> {
    if !lock_file.ends_with("package-lock.json") {
        return Vec::new();
    }
    let lock = files::read_text(lock_file).unwrap_or_default();
    let place = |found: regex::Captures| {
        let digest = base64::engine::general_purpose::STANDARD
            .decode(&found[1])
            .ok()?;
        let hex: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        Some(
            format!(
                ".npm/_cacache/content-v2/sha512/{}/{}/{}",
                &hex[..2],
                &hex[2..4],
                &hex[4..]
            )
            .into(),
        )
    };
    regex!(r#""sha512-([A-Za-z0-9+/]{86}==)""#)
        .captures_iter(&lock)
        .filter_map(place)
        .collect()
}

/// The usual places of the environments that belong to the project at `root`.
pub fn virtualenvs(root: &Path) -> Vec<PathBuf> {
    let manifest = files::read_text(&root.join("pyproject.toml")).unwrap_or_default();
    let declared = regex!(r#"(?m)^name *= *["']([^"']+)"#)
        .captures(&manifest)
        .map(|found| found[1].to_owned());
    let folder_name = root
        .file_name()
        .map(|name| name.to_string_lossy().into_owned());
    let names: Vec<_> = declared
        .iter()
        .chain(&folder_name)
        .map(|name| text::slug(name))
        .collect();
    let is_own = |usual: &PathBuf| {
        let name = usual.file_name().unwrap_or_default().to_string_lossy();
        names.contains(&text::slug(
            &regex!(r"-[A-Za-z0-9_-]{8}(?:-py[0-9.]+)?$").replace(&name, ""),
        ))
    };
    VIRTUALENVS
        .iter()
        .flat_map(|folder| entries(folder))
        .filter(is_own)
        .collect()
}

/// The usual places of what the user has in a folder.
fn entries(usual: &str) -> Vec<PathBuf> {
    let children = files::children(&places::of_user(usual));
    children
        .iter()
        .filter_map(|path| Some(Path::new(usual).join(path.file_name()?)))
        .collect()
}

fn crates(lock: &str) -> Vec<PathBuf> {
    let (caches, indexes) = (
        entries(".cargo/registry/cache"),
        entries(".cargo/registry/index"),
    );
    let mut paths: Vec<_> = indexes
        .iter()
        .map(|index| index.join("config.json"))
        .collect();
    let package =
        regex!(r#"name = "([A-Za-z0-9_-]+)"\s+version = "([A-Za-z0-9.+-]+)"\s+source = "([^"]+)""#);
    for found in package.captures_iter(lock) {
        if let Some(repository) =
            regex!(r"^git\+[^?#]*/([^/?#]+?)(?:\.git)?[?#]").captures(&found[3])
        {
            let start = format!(".cargo/git/db/{}-", &repository[1]);
            paths.extend(
                entries(".cargo/git/db")
                    .into_iter()
                    .filter(|path| path.to_string_lossy().starts_with(&start)),
            );
            continue;
        }
        let name = found[1].to_lowercase();
        let shelf = match name.len() {
            1 | 2 => name.len().to_string(),
            3 => format!("3/{}", &name[..1]),
            _ => format!("{}/{}", &name[..2], &name[2..4]),
        };
        paths.extend(
            indexes
                .iter()
                .map(|index| index.join(format!(".cache/{shelf}/{name}"))),
        );
        paths.extend(
            caches
                .iter()
                .map(|cache| cache.join(format!("{}-{}.crate", &found[1], &found[2]))),
        );
    }
    paths
}

fn go_modules(sums: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for found in
        regex!(r"(?m)^([a-z0-9][A-Za-z0-9._~/-]*) (v[A-Za-z0-9.+-]+)/go.mod ").captures_iter(sums)
    {
        let place = format!("go/pkg/mod/cache/download/{}/@v/{}", &found[1], &found[2]);
        // Go writes a capital as `!` and the small letter.
        let place = regex!("[A-Z]").replace_all(&place, "!$0").to_lowercase();
        if !place.contains("..") {
            paths.extend(
                ["mod", "info", "zip", "ziphash"]
                    .map(|ending| PathBuf::from(format!("{place}.{ending}"))),
            );
        }
    }
    paths
}
