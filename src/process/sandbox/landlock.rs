//! Landlock can only allow. To keep a path out of a grant, the grant goes to each of its siblings instead.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::{Access, Policy};
use crate::model::files;

/// The first version that can forbid truncating a file (Linux 6.2).
const NEEDED: ABI = ABI::V3;

const DEVICES: [&str; 7] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
];

pub fn probe() -> Result<()> {
    ruleset(AccessFs::ReadFile.into())
        .map(drop)
        .context("the kernel does not offer it, or is older than 6.2")
}

fn ruleset(read: BitFlags<AccessFs>) -> Result<landlock::RulesetCreated> {
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let handled = required.handle_access(AccessFs::from_write(NEEDED) | read)?;
    Ok(handled
        .set_compatibility(CompatLevel::BestEffort)
        .scope(Scope::Signal)?
        .create()?)
}

/// Restrictions bind one thread and its children, so a thread of its own leaves the caller free.
pub fn spawn_restricted(command: &mut Command, policy: &Policy) -> Result<Child> {
    let mut spawn = || {
        let ruled = |wanted: &[Access]| -> Vec<&Path> {
            policy
                .rules
                .iter()
                .filter(|(_, access)| wanted.contains(access))
                .map(|(path, _)| path.as_path())
                .collect()
        };
        let readable = [vec![Path::new("/")], ruled(&[Access::Read, Access::Write])].concat();
        let writable = [DEVICES.map(Path::new).to_vec(), ruled(&[Access::Write])].concat();
        let read = if policy.hides_names {
            AccessFs::ReadFile | AccessFs::ReadDir
        } else {
            AccessFs::ReadFile.into()
        };
        ruleset(read)?
            .add_rules(path_beneath_rules(
                carve(&readable, &ruled(&[Access::Hidden])),
                read,
            ))?
            .add_rules(path_beneath_rules(
                carve(&writable, &ruled(&[Access::Read, Access::Hidden])),
                AccessFs::from_write(NEEDED),
            ))?
            .restrict_self()?;
        let none = CapabilitySet::empty();
        set_capabilities(
            None,
            CapabilitySets {
                effective: none,
                permitted: none,
                inheritable: none,
            },
        )?;
        Ok(command.spawn()?)
    };
    std::thread::scope(|scope| {
        scope
            .spawn(&mut spawn)
            .join()
            .expect("the thread does not panic")
    })
}

/// Paths that cover `roots` and none of the `holes` in them.
fn carve(roots: &[&Path], holes: &[&Path]) -> Vec<PathBuf> {
    let mut pending: Vec<_> = roots.iter().map(|root| root.to_path_buf()).collect();
    let mut covered = Vec::new();
    while let Some(path) = pending.pop() {
        if !holes.iter().any(|hole| hole.starts_with(&path)) {
            covered.push(path);
        } else if !holes.contains(&path.as_path()) {
            // A rule on a link would bind its target, which may be a hole.
            pending.extend(
                files::children(&path)
                    .into_iter()
                    .filter(|child| !child.is_symlink()),
            );
        }
    }
    covered
}
