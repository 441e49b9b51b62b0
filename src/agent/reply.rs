//! The protocol in an agent's final message.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Done,
    Unfinished,
    Blocked,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    /// The worst that it said.
    pub status: Option<Status>,
    /// A reviewer's answer. One rejection outweighs any acceptance.
    pub accepted: Option<bool>,
    pub patterns: Vec<String>,
    pub unverified: Vec<String>,
    /// The message without the protocol.
    pub note: String,
}

impl Reply {
    /// A tag counts only on a line of its own, outside code fences: anywhere else it is being quoted.
    pub fn parse(message: &str) -> Self {
        let mut reply = Self::default();
        let lines: Vec<_> = message.lines().collect();
        let fences: Vec<_> = (0..lines.len())
            .filter(|index| lines[*index].trim_start().starts_with("```"))
            .collect();
        for (index, line) in lines.iter().enumerate() {
            let before = fences.partition_point(|fence| *fence < index);
            let is_fenced = before % 2 == 1 && before < fences.len();
            let word = |text: &str| text.to_lowercase();
            match tag(line).filter(|_| !is_fenced) {
                Some(("status", status)) => {
                    let known = [
                        ("done", Status::Done),
                        ("unfinished", Status::Unfinished),
                        ("blocked", Status::Blocked),
                    ];
                    reply.status = reply.status.max(
                        known
                            .into_iter()
                            .find(|(name, _)| *name == word(status))
                            .map(|(_, status)| status),
                    );
                }
                Some(("review", answer)) => {
                    reply.accepted = Some(reply.accepted != Some(false) && word(answer) == "accept")
                }
                Some(("pattern", pattern)) => reply.patterns.push(pattern.to_owned()),
                Some(("unverified", criterion)) => reply.unverified.push(criterion.to_owned()),
                Some(_) => {}
                None => reply.note.extend([line, "\n"]),
            }
        }
        reply.note = reply.note.trim().to_owned();
        reply
    }
}

/// The name and content of a line that is one protocol tag.
pub(super) fn tag(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    // Models like to put patterns in a list.
    let line = line
        .strip_prefix("- ")
        .filter(|item| item.starts_with("<pattern>") || item.starts_with("<unverified>"))
        .unwrap_or(line);
    let (name, rest) = line.strip_prefix('<')?.split_once('>')?;
    let content = rest
        .strip_suffix('>')?
        .strip_suffix(name)?
        .strip_suffix("</")?;
    ["status", "review", "pattern", "unverified", "promise"]
        .contains(&name)
        .then_some((name, content.trim()))
}

impl Reply {
    /// `text` with no line that would count as protocol, so that an agent which echoes its prompt claims nothing.
    pub fn defused(text: &str) -> String {
        let defuse = |line: &str| {
            if tag(line).is_some() {
                format!("`{}`\n", line.trim())
            } else {
                format!("{line}\n")
            }
        };
        text.lines().map(defuse).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_of_its_own_counts() {
        let status = |message| Reply::parse(message).status;
        assert_eq!(
            status("Did it.\r\n  <status>done</status> \r\n"),
            Some(Status::Done)
        );
        assert_eq!(status("I will print <status>done</status> later"), None);
        assert_eq!(status("```\n<status>done</status>\n```"), None);
        assert_eq!(
            status("```\nnever closed\n<status>blocked</status>"),
            Some(Status::Blocked)
        );
        assert_eq!(
            status("<status>unfinished</status>\n<status>done</status>"),
            Some(Status::Unfinished)
        );
        assert_eq!(status("DONE\n<promise>COMPLETE</promise>"), None);
        assert_eq!(status(&Reply::defused("<status>done</status>")), None);
        assert_eq!(
            Reply::parse("<review>reject</review>\n<review>accept</review>").accepted,
            Some(false)
        );
    }
}
