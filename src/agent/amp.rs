//! Amp, which prints Claude Code's events. It needs its vendor's service, so no test runs it.

use super::{Adapter, Home, claude, words};
use crate::model::files;

pub(super) static ADAPTER: Adapter = Adapter {
    package: "@sourcegraph/amp",
    arguments: |_| words("--dangerously-allow-all --stream-json -x"),
    read: claude::read,
    tool_server: |server, child| server.amp(child),
    reports_cost: false,
    reports_late: false,
    home: || Home {
        dir: files::in_home("XDG_DATA_HOME", ".local/share").join("amp"),
        variable: ("XDG_DATA_HOME", "amp"),
        logins: &["secrets.json"],
        project_settings: &[".amp"],
        ..Home::default()
    },
};
