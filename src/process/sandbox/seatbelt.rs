//! macOS. The profile is tested as a value only.

use std::ffi::OsString;

use super::{Access, Policy};

pub fn arguments(policy: &Policy) -> Vec<OsString> {
    let mut argv: Vec<OsString> = vec!["/usr/bin/sandbox-exec".into()];
    let mut profile =
        r#"(version 1)(allow default)(deny file-write*)(allow file-write* (subpath "/dev"))"#
            .to_owned();
    // The last rule that matches wins. Paths go in as parameters, so that none is read as profile text.
    for (index, (path, access)) in policy.rules.iter().enumerate() {
        let mut parameter = OsString::from(format!("-DP{index}="));
        parameter.push(path);
        argv.push(parameter);
        let (read, write) = match access {
            Access::Write => ("allow", "allow"),
            Access::Read => ("allow", "deny"),
            Access::Hidden => ("deny", "deny"),
        };
        let place = format!(r#"(subpath (param "P{index}"))"#);
        profile += &format!("({read} file-read-data {place})({write} file-write* {place})");
    }
    argv.extend(["-p".into(), profile.into()]);
    argv
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deeper_rules_come_later_and_paths_stay_out_of_the_profile() {
        let rules = [("/w\")/key", Access::Hidden), ("/w\")", Access::Write)];
        let policy = Policy {
            rules: rules.map(|(path, access)| (path.into(), access)).into(),
            ..Policy::default()
        };
        let argv = arguments(&policy);
        assert_eq!(argv[1..3], ["-DP0=/w\")", "-DP1=/w\")/key"]);
        assert!(argv[4].to_str().unwrap().ends_with(
            r#"(allow file-write* (subpath (param "P0")))(deny file-read-data (subpath (param "P1")))(deny file-write* (subpath (param "P1")))"#
        ));
    }
}
