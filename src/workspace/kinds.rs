//! What kind of thing an ignored path is, as far as its name tells.

use std::ffi::OsStr;
use std::path::Path;

/// These count as ignored even in a project that has not said so yet.
const ALWAYS_IGNORED: &[&str] = &[
    "node_modules",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".venv",
    ".tox",
];

/// What a package manager installs.
const DEPENDENCIES: &[&str] = &[
    "node_modules",
    ".venv",
    "venv",
    "vendor",
    "bower_components",
    "Pods",
    "deps",
];

/// What a tool keeps only to save time, and checks against the source before it trusts it.
const CACHES: &[&str] = &[
    "__pycache__",
    ".cache",
    ".vite",
    ".vite-temp",
    ".vitest",
    ".turbo",
    ".gradle",
    ".hypothesis",
];

/// What compilers and test runners make, and can make again.
const BUILD_OUTPUT: &[&str] = &[
    "target",
    "build",
    "_build",
    "dist",
    "out",
    "bin",
    "obj",
    "zig-out",
    ".next",
    ".nuxt",
    ".svelte-kit",
];

const OTHER_GENERATED_FOLDERS: &[&str] = &[
    "env",
    "gen",
    "generated",
    "__generated__",
    "coverage",
    ".nyc_output",
    "htmlcov",
    "test-results",
    "playwright-report",
    "tmp",
    "temp",
    "logs",
    "log",
    ".yarn",
];

const GENERATED_ENDINGS: &[&str] = &[
    ".pyc",
    ".pyo",
    ".o",
    ".a",
    ".so",
    ".dylib",
    ".d",
    ".class",
    ".log",
    ".pid",
    ".lock",
    "-lock.json",
    "-lock.yaml",
    ".lockb",
    ".tsbuildinfo",
    ".d.ts",
    ".map",
    ".egg-info",
    ".coverage",
    ".DS_Store",
    ".swp",
    "cache",
];

/// The file by which Cargo, pytest and others mark a folder as a cache. A virtualenv may have it too.
pub(super) const CACHE_MARK: &str = "CACHEDIR.TAG";
pub(super) const VIRTUALENV_MARK: &str = "pyvenv.cfg";

fn is_among(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|known| name == *known)
}

fn last_name(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

/// The outermost folder around `path`, in the project at `dir`, that needs no `.gitignore` to be ignored.
pub(super) fn ignored_anyway<'a>(dir: &Path, path: &'a Path) -> Option<&'a Path> {
    let is_ignored = |folder: &&Path| match last_name(folder).to_str() {
        Some("target") => dir.join(folder).join(CACHE_MARK).exists(),
        Some("venv" | "env") => dir.join(folder).join(VIRTUALENV_MARK).exists(),
        _ => is_among(last_name(folder), ALWAYS_IGNORED),
    };
    path.ancestors().filter(is_ignored).last()
}

pub(super) fn is_dependency_folder(path: &Path) -> bool {
    is_among(last_name(path), DEPENDENCIES)
}

pub(super) fn is_cache_folder(path: &Path) -> bool {
    is_among(last_name(path), CACHES)
}

pub(super) fn is_build_output(path: &Path) -> bool {
    is_among(last_name(path), BUILD_OUTPUT) || is_cache_folder(path)
}

pub(super) fn is_env_file(path: &Path) -> bool {
    let name = last_name(path).to_string_lossy();
    name == ".env" || name.starts_with(".env.")
}

/// Whether a tool is known to make `path`, in the project at `dir`.
pub(super) fn is_generated(dir: &Path, path: &Path) -> bool {
    let lists = [
        ALWAYS_IGNORED,
        DEPENDENCIES,
        CACHES,
        BUILD_OUTPUT,
        OTHER_GENERATED_FOLDERS,
    ];
    let has_known_name = |step: &Path| {
        let name = last_name(step);
        let is_folder = || step != path || !dir.join(path).is_file();
        GENERATED_ENDINGS
            .iter()
            .any(|ending| name.as_encoded_bytes().ends_with(ending.as_bytes()))
            || lists.iter().any(|names| is_among(name, names)) && is_folder()
    };
    let is_virtualenv =
        |step: &Path| step != Path::new("") && dir.join(step).join(VIRTUALENV_MARK).exists();
    !is_env_file(path)
        && (path.ancestors().any(has_known_name) || path.ancestors().any(is_virtualenv))
}

/// The database that `path` is SQLite's journal for. The two are of use only together.
pub(super) fn database_of_journal(path: &Path) -> Option<&Path> {
    let name = path.to_str()?;
    ["-wal", "-shm", "-journal"]
        .iter()
        .find_map(|ending| name.strip_suffix(ending))
        .map(Path::new)
}

pub fn is_database(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| is_among(extension, &["db", "sqlite", "sqlite3", "duckdb"]))
}

/// Whether `path` is a step in changing a database's schema.
pub fn is_migration(path: &Path) -> bool {
    let folders = path.parent().unwrap_or(path);
    folders
        .iter()
        .any(|name| is_among(name, &["migrations", "migrate", "migration", "alembic"]))
}
