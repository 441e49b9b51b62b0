use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Backend;
use crate::model::{files, regex};
use crate::process::Child;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Write,
    Read,
    Hidden,
}

/// Everything can be read and nothing written, but for these rules. The deepest rule wins.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    /// Sorted, so a folder comes before what is in it.
    pub(super) rules: BTreeMap<PathBuf, Access>,
    /// Shows the first path at the second. Only bubblewrap can.
    pub mounts: Vec<(PathBuf, PathBuf, Access)>,
    /// Shows a folder in another's place, with the rules within it. Only bubblewrap can.
    pub stand_in: Option<StandIn>,
    /// Under Landlock, hides the names in hidden folders too. The folders above them then cannot be listed.
    pub hides_names: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StandIn {
    pub folder: PathBuf,
    /// What is really there is out of sight, and the rules for it do not apply.
    pub place: PathBuf,
}

impl StandIn {
    /// Where `path` appears, if it is in the folder.
    pub(super) fn place_of(&self, path: &Path) -> Option<PathBuf> {
        let inner = path.strip_prefix(&self.folder).ok()?;
        Some(self.place.components().chain(inner.components()).collect())
    }
}

impl Policy {
    /// A later rule for the same path replaces an earlier one. Paths that do not exist get none.
    pub fn set<P: AsRef<Path>>(
        &mut self,
        access: Access,
        paths: impl IntoIterator<Item = P>,
    ) -> &mut Self {
        // Most do not, which one system call shows.
        let present = paths.into_iter().filter(|path| path.as_ref().exists());
        self.rules
            .extend(present.filter_map(|path| Some((path.as_ref().canonicalize().ok()?, access))));
        self
    }

    /// Takes back every rule that hides `path` or something in it.
    pub fn reveal(&mut self, path: &Path) -> &mut Self {
        let path = files::resolved(path);
        self.rules
            .retain(|ruled, access| *access != Access::Hidden || !ruled.starts_with(&path));
        if self.access(&path) == Some(Access::Hidden) {
            self.set(Access::Read, [path]);
        }
        self
    }

    pub fn mount(&mut self, access: Access, source: &Path, target: &Path) -> &mut Self {
        self.mounts
            .push((source.to_owned(), target.to_owned(), access));
        self
    }

    pub fn hidden_paths(&self) -> impl Iterator<Item = &PathBuf> {
        let hidden = self
            .rules
            .iter()
            .filter(|(_, access)| **access == Access::Hidden);
        hidden.map(|(path, _)| path)
    }

    /// What the nearest rule says of `path`.
    pub(super) fn access(&self, path: &Path) -> Option<Access> {
        path.ancestors()
            .find_map(|path| self.rules.get(path))
            .copied()
    }

    /// The policy as it applies to `child`.
    pub(in crate::process) fn settled(&self, child: &Child, backend: Backend) -> Self {
        let mut policy = self.clone();
        policy.rules.retain(|path, _| path.exists());
        if backend == Backend::Bubblewrap {
            // /tmp is private there, so bring back the parts that the command is known to need.
            let inherited =
                std::env::vars_os().filter(|(name, _)| name != "OLDPWD" && name != "TMPDIR");
            let mentions = child
                .argv
                .iter()
                .cloned()
                .chain(inherited.map(|(_, value)| value));
            for mention in mentions.chain(self.rules.keys().map(Into::into)) {
                for found in regex!(r#"(?:^|[ \t\n:='"<])(/tmp/[^/ \t\n:;'"]+)"#)
                    .captures_iter(&mention.to_string_lossy())
                {
                    if policy.access(found[1].as_ref()).is_none()
                        && !Path::new(&found[1]).is_symlink()
                    {
                        policy.set(Access::Read, [&found[1]]);
                    }
                }
            }
        }
        policy
    }
}
