//! Finds a project's checks when nobody has named them.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::model::{files, regex, text};

/// Cheapest first. Of each group, the first that exists is taken.
const SCRIPTS: [&[&str]; 4] = [
    &["typecheck", "type-check", "check-types"],
    &["lint"],
    &["test"],
    &["build"],
];

pub fn checks(root: &Path) -> Vec<String> {
    let mut found = by_language(root);
    // A Makefile usually wraps those, so it counts only where they run no tests.
    if !found.iter().any(|check| check.contains("test")) {
        found.extend(make(root));
    }
    if found.is_empty() {
        in_parts(root)
    } else {
        found
    }
}

fn by_language(dir: &Path) -> Vec<String> {
    let cargo = dir
        .join("Cargo.toml")
        .is_file()
        .then(|| "cargo test --workspace".to_owned());
    let go = (dir.join("go.mod").is_file() && has_file(dir, |name| name.ends_with(".go")))
        .then(|| "go test ./...".to_owned());
    cargo
        .into_iter()
        .chain(node(dir))
        .chain(python(dir))
        .chain(go)
        .collect()
}

/// For a repository whose projects are one folder down, such as `frontend/` and `backend/`.
fn in_parts(root: &Path) -> Vec<String> {
    let checks_of = |dir: PathBuf| {
        let name = dir.file_name()?.to_str()?.to_owned();
        let is_aside = name.starts_with('.')
            || regex!(
                "^(?:node_modules|vendor|third_party|build|dist|out|docs?|examples?|templates?)$"
            )
            .is_match(&name);
        let is_project = [
            "Cargo.toml",
            "package.json",
            "pyproject.toml",
            "requirements.txt",
            "go.mod",
        ]
        .iter()
        .any(|manifest| dir.join(manifest).is_file());
        (is_project && !is_aside && !dir.is_symlink() && !dir.join(".git").exists()).then(|| {
            by_language(&dir)
                .into_iter()
                .map(move |check| format!("cd {} && {check}", text::quoted(&format!("./{name}"))))
        })
    };
    files::children(root)
        .into_iter()
        .filter(|path| path.is_dir())
        .filter_map(checks_of)
        .flatten()
        .collect()
}

/// A script that only prints, or only exits.
pub fn is_placeholder(script: &str) -> bool {
    let unquoted = regex!(r#""[^"]*"|'[^']*'"#).replace_all(script, "");
    let mut programs = unquoted.split(['&', '|', ';', '\n']).filter_map(|command| {
        command
            .trim_start_matches(['@', '-', '\t', ' '])
            .split_whitespace()
            .next()
    });
    programs.all(|program| ["echo", "printf", "exit", "true", "false", ":"].contains(&program))
}

fn read(dir: &Path, name: &str) -> String {
    files::read_text(&dir.join(name))
        .unwrap_or_default()
        .trim_start_matches('\u{feff}')
        .to_owned()
}

fn node(dir: &Path) -> Vec<String> {
    let package: Value = serde_json::from_str(&read(dir, "package.json")).unwrap_or_default();
    let locks = [
        ("pnpm", "pnpm-lock.yaml"),
        ("yarn", "yarn.lock"),
        ("bun", "bun.lock"),
        ("bun", "bun.lockb"),
        ("npm", "package-lock.json"),
    ];
    let declared = locks.iter().find(|(name, _)| {
        package["packageManager"]
            .as_str()
            .is_some_and(|it| it.starts_with(name))
    });
    let manager = declared
        .or_else(|| locks.iter().find(|(_, lock)| dir.join(lock).exists()))
        .map_or("npm", |(name, _)| name);
    let is_real = |name: &&&str| {
        package["scripts"][**name]
            .as_str()
            .is_some_and(|script| !is_placeholder(script))
    };
    SCRIPTS
        .iter()
        .filter_map(|names| names.iter().find(is_real))
        .map(|name| format!("{manager} run {name}"))
        .collect()
}

fn python(dir: &Path) -> Option<String> {
    if !has_file(dir, |name| {
        name.ends_with("_test.py") || name.starts_with("test_") && name.ends_with(".py")
    }) {
        return None;
    }
    let venv = [".venv", "venv"]
        .into_iter()
        .find(|venv| dir.join(venv).join("bin/pytest").exists());
    Some(match venv {
        _ if dir.join("uv.lock").exists() => "uv run pytest".to_owned(),
        Some(venv) => format!("{venv}/bin/python -m pytest"),
        None if dir.join("poetry.lock").exists() => "poetry run pytest".to_owned(),
        // As a module it finds the project's own code; but a pytest from pipx has a Python of its own.
        None if which::which("pytest")
            .is_ok_and(|pytest| !pytest.with_file_name("python3").exists()) =>
        {
            "PYTHONPATH=\".:$PYTHONPATH\" pytest".to_owned()
        }
        None => "python3 -m pytest".to_owned(),
    })
}

fn make(dir: &Path) -> Vec<String> {
    let makefile = ["GNUmakefile", "makefile", "Makefile"]
        .iter()
        .map(|name| read(dir, name))
        .find(|text| !text.is_empty())
        .unwrap_or_default();
    if makefile.is_empty() {
        return Vec::new();
    }
    let rules = regex!(r"(?m)^(lint|check|test)[ \t]*:([^=\n#][^\n#]*)?(?:#.*)?$((?:\n\t.*)*)")
        .captures_iter(&makefile);
    let real = rules.filter(|rule| {
        rule.get(2)
            .is_some_and(|needs| !needs.as_str().trim().is_empty())
            || !is_placeholder(&rule[3])
    });
    real.map(|rule| format!("make {}", &rule[1])).collect()
}

/// Looks at the top, and in the folders where such files are usually kept.
fn has_file(dir: &Path, is_wanted: impl Fn(&str) -> bool) -> bool {
    let is_project = [
        "pyproject.toml",
        "setup.py",
        "pytest.ini",
        "requirements.txt",
        "go.mod",
    ]
    .iter()
    .any(|name| dir.join(name).exists());
    let may_enter = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_foreign = name.starts_with('.')
            || ["node_modules", "venv", "vendor", "target", "site-packages"].contains(&&*name);
        entry.depth() == 0
            || !is_foreign
                && (is_project
                    || entry.depth() > 1
                    || !entry.file_type().is_dir()
                    || name == "tests"
                    || name == "test")
    };
    let mut entries = walkdir::WalkDir::new(dir)
        .max_depth(5)
        .into_iter()
        .filter_entry(may_enter)
        .flatten();
    entries.any(|entry| is_wanted(&entry.file_name().to_string_lossy()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detected(project: &[(&str, &str)]) -> Vec<String> {
        let dir = tempfile::tempdir().unwrap();
        project
            .iter()
            .for_each(|(path, content)| files::write(&dir.path().join(path), content).unwrap());
        checks(dir.path())
    }

    #[test]
    fn each_ecosystem_is_found_and_placeholders_are_not() {
        let package = r#"{"scripts":{"build":"tsc","test":"echo \"Error: no test specified; sorry\" && exit 1","lint":"eslint ."}}"#;
        assert_eq!(
            detected(&[("package.json", package), ("pnpm-lock.yaml", "")]),
            ["pnpm run lint", "pnpm run build"]
        );
        assert_eq!(
            detected(&[(
                "package.json",
                r#"{"packageManager":"yarn@4","scripts":{"test":"jest"}}"#
            )]),
            ["yarn run test"]
        );
        assert_eq!(
            detected(&[("Cargo.toml", ""), ("Makefile", "test:\n\tcargo test\n")]),
            ["cargo test --workspace"]
        );
        assert_eq!(
            detected(&[("uv.lock", ""), ("tests/unit/test_a.py", "")]),
            ["uv run pytest"]
        );
        assert_eq!(
            detected(&[("go.mod", ""), ("cmd/a/main.go", "")]),
            ["go test ./..."]
        );
        assert_eq!(
            detected(&[(
                "Makefile",
                "lint:\n\t@echo todo\ncheck: unit ## all\ntest:\n\t./run\ntest:=x\n"
            )]),
            ["make check", "make test"]
        );
        assert_eq!(
            detected(&[
                ("package.json", r#"{"scripts":{"build":"tsc"}}"#),
                ("Makefile", "test:\n\t./t\n")
            ]),
            ["npm run build", "make test"]
        );
        assert_eq!(
            detected(&[("api/Cargo.toml", ""), ("examples/Cargo.toml", "")]),
            ["cd ./api && cargo test --workspace"]
        );
        assert!(detected(&[("pyproject.toml", ""), (".venv/lib/test_x.py", "")]).is_empty());
    }
}
