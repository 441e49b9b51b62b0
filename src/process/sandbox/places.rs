//! Where caches and credentials live. `docs/safety.md` lists these, and a test holds it to that.

use std::path::PathBuf;

use crate::model::files::{self, home, in_home};

/// Files and folders in the home folder.
pub const CREDENTIAL_PATHS: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".password-store",
    ".local/share/keyrings",
    ".netrc",
    ".git-credentials",
    ".config/git/credentials",
    ".git-credential-cache",
    ".cache/git/credential",
    ".config/gh",
    ".config/hub",
    ".config/glab-cli",
    ".aws",
    ".azure",
    ".config/gcloud",
    ".config/doctl",
    ".kube",
    ".docker/config.json",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
    ".pypirc",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
];

pub const CREDENTIAL_VARIABLES: &[&str] = &[
    "SSH_AUTH_SOCK",
    "GIT_ASKPASS",
    "SSH_ASKPASS",
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "COPILOT_GITHUB_TOKEN",
    "GITLAB_TOKEN",
    "GLAB_TOKEN",
    "CI_JOB_TOKEN",
    "CI_REPOSITORY_URL",
    "CI_REGISTRY_PASSWORD",
    "BITBUCKET_TOKEN",
    "GITEA_TOKEN",
    "ACTIONS_RUNTIME_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CLIENT_SECRET",
    "ARM_CLIENT_SECRET",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "CLOUDSDK_AUTH_ACCESS_TOKEN",
    "CLOUDFLARE_API_TOKEN",
    "DIGITALOCEAN_ACCESS_TOKEN",
    "VAULT_TOKEN",
    "KUBECONFIG",
    "NPM_TOKEN",
    "NODE_AUTH_TOKEN",
    "CARGO_REGISTRY_TOKEN",
    "TWINE_PASSWORD",
];

/// Variables whose value is the path of a credential.
const CREDENTIAL_POINTERS: &[&str] = &[
    "SSH_AUTH_SOCK",
    "GH_CONFIG_DIR",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "KUBECONFIG",
];

/// The credentials on disk, and the sockets that would run a command outside the sandbox.
pub fn credentials(passed_variables: &[String]) -> Vec<PathBuf> {
    let in_config = |path: &str| {
        Some(in_home("XDG_CONFIG_HOME", ".config").join(path.strip_prefix(".config/")?))
    };
    let listed = CREDENTIAL_PATHS
        .iter()
        .flat_map(|path| [Some(home().join(path)), in_config(path)])
        .flatten();
    let withheld = CREDENTIAL_POINTERS
        .iter()
        .filter(|name| !passed_variables.iter().any(|passed| passed == *name));
    let pointed_at = withheld.filter_map(std::env::var_os).map(PathBuf::from);
    listed
        .chain(pointed_at)
        .chain([
            session_sockets(),
            "/run/docker.sock".into(),
            "/run/podman".into(),
        ])
        .collect()
}

/// Holds the desktop's keyring and message bus.
pub fn session_sockets() -> PathBuf {
    format!("/run/user/{}", rustix::process::getuid().as_raw()).into()
}

/// The package caches, made first where their tool is installed: a sandbox can only open up what exists.
pub fn caches() -> Vec<PathBuf> {
    let cargo = in_home("CARGO_HOME", ".cargo");
    let by_tool = [
        ("sh", in_home("XDG_CACHE_HOME", ".cache")),
        ("cargo", cargo.join("registry")),
        ("cargo", cargo.join("git")),
        ("npm", in_home("npm_config_cache", ".npm")),
        ("pnpm", home().join(".local/share/pnpm/store")),
        ("yarn", home().join(".yarn/berry")),
        ("bun", home().join(".bun/install/cache")),
        ("go", in_home("GOPATH", "go").join("pkg")),
        ("mvn", home().join(".m2/repository")),
        ("gradle", home().join(".gradle/caches")),
    ];
    for (tool, cache) in &by_tool {
        if !cache.exists() && home().is_dir() && which::which(tool).is_ok() {
            // A read-only home is no reason to stop.
            let _ = files::make_private(cache);
        }
    }
    let moved = [
        "PIP_CACHE_DIR",
        "UV_CACHE_DIR",
        "GOCACHE",
        "GOMODCACHE",
        "PRE_COMMIT_HOME",
        "SCCACHE_DIR",
        "CARGO_TARGET_DIR",
    ];
    let locks = [".package-cache", ".package-cache-mutate"].map(|name| cargo.join(name));
    let others = [
        "Library/Caches",
        "Library/pnpm/store",
        ".gradle/wrapper",
        ".gradle/daemon",
        ".gradle/native",
    ];
    (by_tool.into_iter().map(|(_, cache)| cache))
        .chain(
            moved
                .iter()
                .filter_map(std::env::var_os)
                .map(PathBuf::from)
                .inspect(|cache| drop(files::make_private(cache))),
        )
        .chain(locks)
        .chain(others.map(|path| home().join(path)))
        .collect()
}
