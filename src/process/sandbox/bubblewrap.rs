use std::ffi::OsString;
use std::path::Path;

use super::{Access, Policy};

const BASE: &str = "bwrap --unshare-user --cap-drop ALL --unshare-pid --die-with-parent --new-session \
                    --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp";

pub fn arguments(policy: &Policy, dir: &Path) -> Vec<OsString> {
    let mut argv: Vec<OsString> = BASE.split_whitespace().map(Into::into).collect();
    let mut add = |option: &str, paths: &[&Path]| {
        argv.push(option.into());
        argv.extend(paths.iter().map(Into::into));
    };
    let bind = |access| {
        if access == Access::Write {
            "--bind"
        } else {
            "--ro-bind"
        }
    };
    let mut emptied = Vec::new();
    let stand_in = policy.stand_in.as_ref();
    let place_of = |path: &Path| stand_in.and_then(|stand_in| stand_in.place_of(path));
    for (path, &access) in &policy.rules {
        if stand_in.is_some_and(|stand_in| path.starts_with(&stand_in.place)) {
            continue;
        }
        // Each mount costs time, so skip those that change nothing.
        let outside = path.parent().and_then(|parent| policy.access(parent));
        if outside.unwrap_or(if path.starts_with("/tmp") {
            Access::Hidden
        } else {
            Access::Read
        }) == access
        {
            continue;
        }
        match access {
            Access::Write | Access::Read => add(bind(access), &[path, path]),
            Access::Hidden if path.is_dir() => {
                add("--tmpfs", &[path]);
                emptied.push(path);
            }
            Access::Hidden => add("--dev-bind", &[Path::new("/dev/null"), path]),
        }
    }
    for (path, &access) in &policy.rules {
        if let Some(place) = place_of(path).filter(|_| access != Access::Hidden) {
            add(bind(access), &[path, &place]);
        }
    }
    for (source, target, access) in &policy.mounts {
        add(bind(*access), &[source, target]);
    }
    // Last, because deeper rules had to make their mount points first.
    for path in emptied {
        add("--remount-ro", &[path]);
    }
    add("--chdir", &[place_of(dir).as_deref().unwrap_or(dir)]);
    add("--", &[]);
    argv
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_are_mounted_before_what_is_in_them() {
        let rules = [
            ("/w/.git", Access::Read),
            ("/w", Access::Write),
            ("/usr", Access::Hidden),
            ("/opt", Access::Read),
        ];
        let policy = Policy {
            rules: rules.map(|(path, access)| (path.into(), access)).into(),
            ..Policy::default()
        };
        let line = arguments(&policy, Path::new("/w")).join(" ".as_ref());
        let expected = "--tmpfs /tmp --tmpfs /usr --bind /w /w --ro-bind /w/.git /w/.git --remount-ro /usr --chdir /w --";
        assert!(line.to_str().unwrap().ends_with(expected), "{line:?}");
    }
}
