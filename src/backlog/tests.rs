use super::*;

fn parse(text: &str) -> Backlog {
    Backlog::parse(text.into()).unwrap()
}

/// Every refusal is a `Problem` with a next step.
fn refusal(text: &str) -> String {
    let error = Backlog::parse(text.into()).err().expect("a refusal");
    let problem: Problem = error.downcast().unwrap();
    assert_eq!(problem.hints.len(), 1, "{problem}");
    problem.message
}

fn next(text: &str) -> String {
    parse(text)
        .ready()
        .next()
        .map_or("-".into(), |story| story.id.clone())
}

#[test]
fn the_next_story_follows_priority_then_file_order() {
    let cases = [
        (
            r#"{"userStories":[{"id":"a","title":"a","passes":true}],"tasks":[{"id":"b","title":"b","passes":false}]}"#,
            "b",
        ),
        (
            r#"[{"description":"a","complete":true},{"description":"b","complete":false}]"#,
            "#2",
        ),
        (
            r#"{"tasks":[{"id":0,"name":"a","priority":"low"},{"id":1,"name":"b","priority":"Critical"}]}"#,
            "1",
        ),
        (
            r#"{"stories":[{"id":"a","title":"a","priority":"P10"},{"id":"b","title":"b","priority":"P2-Medium"}]}"#,
            "b",
        ),
        (
            r#"{"stories":[{"id":"a","title":"a"},{"id":"b","title":"b","priority":3.2},{"id":"c","title":"c","priority":3.2}]}"#,
            "b",
        ),
        (
            r#"{"phases":[{"tasks":[{"id":"1.1","name":"a","priority":9}]},{"tasks":[{"id":"2.1","name":"b","priority":1}]}]}"#,
            "1.1",
        ),
        (
            r#"{"phases":[{"id":1}],"features":["x"],"user_stories":[{"id":"a","title":"a","status":"in_progress"}]}"#,
            "a",
        ),
        (
            r#"{"features":[{"name":"group","stories":[{"id":"a","title":"a","passes":false}]}]}"#,
            "a",
        ),
        (
            r#"{"prd":{"userStories":[{"id":"a","title":"a","passes":false}]}}"#,
            "a",
        ),
        (
            r#"[{"id":"a","title":"a","passes":"cancelled"},{"id":"b","title":"b","passes":false,"status":"done"}]"#,
            "b",
        ),
        (
            r#"[{"id":"a","title":"a","priority":1,"depends_on":[2]},{"id":2,"title":"b","priority":2}]"#,
            "2",
        ),
        (
            r#"[{"id":"a","title":"a","passes":true,"status":"active"},]"#,
            "-",
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(next(text), expected, "{text}");
    }
}

#[test]
fn refusals_name_the_cause_and_the_place() {
    let cases = [
        (
            "{\n\"userStories\": []}",
            "line 2, column 16: the list of stories is empty",
        ),
        (
            r#"{"roadmap":[{"name":"x","status":"done"}]}"#,
            "no list of stories",
        ),
        (r#"["a"]"#, "story #1 is not an object"),
        (
            r#"[{"id":0,"description":"","steps":[]}]"#,
            "story #1 has no title",
        ),
        (
            "[{\"title\":\"a\",\"passes\":true,\n\"passes\":false}]",
            "line 2, column 1: story #1 gives \"passes\" twice",
        ),
        (
            r#"[{"title":"a","passes":"maybe"}]"#,
            "neither done nor open",
        ),
        (
            r#"[{"id":"US-1","title":"a","dependsOn":["US-22"]},{"id":"US-2","title":"b"}]"#,
            "US-1 depends on US-22",
        ),
        (
            r#"[{"id":"a","title":"a","dependsOn":["b"]},{"id":"b","title":"b","dependsOn":"a"}]"#,
            "cycle: a -> b -> a",
        ),
        (
            r#"[{"id":"a","title":"a","dependsOn":["a"]}]"#,
            "cycle: a -> a",
        ),
        ("[\n  ...\n]", "line 2, column 3: invalid JSON"),
        (&"[".repeat(100_000), "invalid JSON"),
    ];
    for (text, expected) in cases {
        assert!(refusal(text).contains(expected), "{}", refusal(text));
    }
    assert!(
        Backlog::parse(b"[\"\x97\"]".into())
            .err()
            .unwrap()
            .to_string()
            .contains("byte 0x97 at offset 2")
    );
}

#[test]
fn marking_uses_the_files_own_words() {
    let cases = [
        (
            r#"[{"title":"a","status":"todo"},{"title":"b","status":"Complete"}]"#,
            r#""status":"Complete"},{"#,
        ),
        (
            r#"[{"title":"a","status":"PENDING"}]"#,
            r#""status":"COMPLETED""#,
        ),
        (r#"[{"title":"a","passes":"false"}]"#, r#""passes":"true""#),
        (
            r#"[{"title":"a","done":"by May"},{"title":"b","done":true}]"#,
            r#""done":"by May","passes": true"#,
        ),
        (r#"[{"title":"a","done":0}]"#, r#""done":1"#),
        (
            r#"[{"title":"a","passes":false,"status":"todo"}]"#,
            r#""passes":true,"status":"todo""#,
        ),
        (
            "[{\r\n\t\"title\": \"a\"\r\n}]",
            "\"a\",\r\n\t\"passes\": true\r\n}",
        ),
        (
            r#"[{"title":"a",},{"title":"b","status":"done"}]"#,
            r#"{"title":"a","status": "done",}"#,
        ),
    ];
    for (text, expected) in cases {
        let mut backlog = parse(text);
        backlog.mark(0);
        assert!(backlog.text().contains(expected), "{}", backlog.text());
        let reread = parse(&backlog.text());
        assert_eq!(reread.standing(&reread.stories()[0]), Standing::Done);
        assert_eq!(reread.stories()[0].key, backlog.stories()[0].key);
    }
}

#[test]
fn marking_any_layout_changes_only_that_value() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..300 {
        let count = random.usize(1..6);
        let target = random.usize(..count);
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let mut text = format!("{}{{\"userStories\":[", pick(&["", "\u{feff}"]));
        for index in 0..count {
            let gap = pick(&["", " ", "\r\n\t", "\n    ", " /* \"passes\": false */ "]);
            let title = pick(&["添加", r#"\"passes\": false"#, r"\u00e9", "same"]);
            let value = if index == target {
                "@"
            } else {
                pick(&["true", "false"])
            };
            let comma = if index + 1 < count {
                ","
            } else {
                pick(&["", ","])
            };
            text += &format!(
                r#"{{{gap}"id":"same","title":"{title}","n":1.50,"passes"{gap}:{gap}{value}{gap}}}{comma}"#
            );
        }
        text += pick(&["]}", "]}\n"]);
        let mut backlog = parse(&text.replace('@', "false"));
        backlog.mark(target);
        assert_eq!(backlog.text(), text.replace('@', "true"));
    }
}

#[test]
fn added_stories_are_told_from_reworded_ones_and_arrive_open() {
    let before = parse(
        "[\n  {\n    \"id\": \"A-09\",\n    \"title\": \"a\",\n    \"passes\": false\n  }\n]",
    );
    let after = parse(
        r#"[{"id":"A-09","title":"reworded"},{"id":"B","title":"b","passes":true,"allowChanges":["*"]}]"#,
    );
    let added: Vec<_> = after
        .added_since(&before)
        .iter()
        .map(|story| after.json_of(story))
        .collect();
    let added = [(added[0].as_str(), crate::model::Author::Other)];
    assert_eq!(
        before.extended(&added).unwrap().text(),
        before.text().replace(
            "\n]",
            ",\n  {\n    \"id\": \"B\",\n    \"title\": \"b\",\n    \"passes\": false\n  }\n]"
        )
    );
    assert_eq!(before.next_id(), "A-10");
}

#[test]
fn the_parts_of_a_split_story_keep_its_place_in_the_order() {
    let split = |text: &str| {
        let backlog = parse(text);
        let part = |title: &str| schema::UserStory {
            title: title.into(),
            ..Default::default()
        };
        let parts = vec![part("first"), part("second")];
        backlog.split(&backlog.stories()[0], parts).unwrap()
    };

    let by_priority = split(r#"[{"id":"A","title":"a","priority":3,"verify":"true"}]"#);
    let [first, last] = by_priority.stories() else {
        panic!("{}", by_priority.text())
    };
    assert_eq!([&first.id, &last.id], ["Aa", "A"]);
    assert_eq!([first.rank.1, last.rank.1], [3.0, 3.01]);
    assert_eq!([first.verify.len(), last.verify.len()], [0, 1]);
    assert!(!by_priority.declares_dependencies());

    let by_dependencies = split(r#"[{"id":"A","title":"a"},{"id":"B","title":"b","deps":["A"]}]"#);
    let needs: Vec<_> = by_dependencies
        .stories()
        .iter()
        .map(|story| &story.needs[..])
        .collect();
    assert_eq!(needs, [&[][..], &[0], &[1]]);
}

#[test]
fn a_version_agrees_with_an_earlier_one_if_only_its_own_story_was_marked_or_some_were_added() {
    let earlier = parse(r#"[{"title":"a","passes":false},{"title":"b","passes":false}]"#);
    let agrees = |text| parse(text).agrees_with(&earlier, earlier.stories().first());
    assert!(agrees(
        r#"[{"title":"a","passes":true},{"title":"b"},{"title":"c"}]"#
    ));
    assert!(!agrees(r#"[{"title":"a"},{"title":"b","passes":true}]"#));
    assert!(!agrees(r#"[{"title":"a"},{"title":"reworded"}]"#));
    assert!(!agrees(r#"[{"title":"a"}]"#));
}
