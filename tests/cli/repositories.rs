//! Repositories that are not plain.

use crate::world::*;

fn in_each_housing(prepare: impl Fn(&mut World), script: &str, verify: impl Fn(&World)) {
    for housing in housings() {
        let mut world = World::new(2);
        prepare(&mut world);
        world
            .agent(&format!(
                "work; {script}; [ $N = 1 ] && echo no >broken || rm -f broken; claim"
            ))
            .ralph(&format!("loop {housing}"))
            .exits(0);
        assert_eq!(world.landed(), ["S1", "S2"]);
        world.assert_clean();
        verify(&world);
    }
}

#[test]
fn a_sparse_checkout_keeps_what_is_outside_the_cone() {
    let prepare = |world: &mut World| {
        drop(
            world
                .write("in/a", "")
                .write("out/b", "")
                .commit()
                .sh("git sparse-checkout set --sparse-index in"),
        )
    };
    in_each_housing(prepare, "[ ! -e out ] || touch saw-out", |world| {
        assert_eq!(
            world.sh("git ls-tree -r --name-only HEAD out saw-out"),
            "out/b"
        );
        assert!(!world.has("out"));
    });
}

#[test]
fn filters_are_applied_to_commits_and_to_saved_refs() {
    let prepare = |world: &mut World| {
        world.sh("for way in clean smudge; do git config filter.rot.$way 'tr a-zA-Z n-za-mN-ZA-M'; done; git config filter.rot.required true");
        world.write(".gitattributes", "*.txt filter=rot\n").commit();
    };
    in_each_housing(prepare, ":", |world| {
        assert_eq!(
            (
                world.sh("git cat-file blob HEAD:S1.txt"),
                world.read("S1.txt")
            ),
            ("F1".into(), "S1\n".into())
        );
        assert!(
            world
                .sh("git cat-file blob HEAD:progress.txt")
                .contains("Qvq F1")
                && world.read("progress.txt").contains("Did S1")
        );
        assert_eq!(
            world.sh("git cat-file blob $(git for-each-ref --count=1 --format='%(refname)' refs/ralph):S1.txt"),
            "F1"
        );
    });
}

#[test]
fn each_file_is_stored_as_git_itself_would_store_it() {
    let edits = [
        r"printf 'a\r\n' >a.auto",
        r"echo '$Id: old $' >a.ident",
        r"printf 'a\0\n\0' >a.wide",
        "echo a >a.global",
        "echo '*.late filter=rot' >>.gitattributes; echo a >a.late",
        "echo a >tool; chmod +x tool",
        "chmod -x tool",
        "ln -s tool link",
        "rm link; echo a >link",
        "rm tool; mkdir tool; echo a >tool/a",
    ];
    let mut all = stories(edits.len());
    all.iter_mut()
        .for_each(|story| story["allowChanges"] = serde_json::json!([".gitattributes"]));
    let world = World::with(&all);
    world
        .write(
            ".gitattributes",
            "*.auto text=auto\n*.ident ident\n*.wide working-tree-encoding=UTF-16LE\n",
        )
        .commit();
    world
        .write("../home/.config/git/attributes", "*.global filter=rot\n")
        .sh("git config filter.rot.clean 'tr a n'");
    let cases: String = edits
        .iter()
        .zip(1..)
        .map(|(edit, n)| format!("S{n}) {edit};; "))
        .collect();
    world
        .agent(&format!("case $ID in {cases} esac; claim"))
        .ralph("loop --review never")
        .exits(0);
    assert_eq!(
        world.sh("rm .git/index; git add -A; git status --porcelain"),
        ""
    );
    assert_eq!(
        world.sh("git show HEAD:a.late HEAD:a.global; git ls-tree HEAD~3 tool | cut -c-6"),
        "n\nn\n100644"
    );
}

fn with_submodule(world: &mut World) {
    world.sh("git init -q ../lib; cd ../lib; echo code >code; git add .; git commit -qm lib");
    world.sh("git -c protocol.file.allow=always submodule add -q ../lib lib; echo 'grep -q code lib/code' >>check.sh");
    world.commit();
}

#[test]
fn submodules_are_there_for_the_checks() {
    in_each_housing(with_submodule, ":", |world| {
        assert_eq!(world.sh("git diff main -- lib"), "")
    });
}

#[test]
fn an_edit_inside_a_submodule_cannot_land_and_is_saved_there() {
    for housing in housings() {
        let mut world = World::new(1);
        with_submodule(&mut world);
        world.agent("work; [ $N = 2 ] || echo 'more code' >lib/code; claim");
        assert_eq!(
            world
                .ralph(&format!("loop --json {housing}"))
                .exits(0)
                .causes(),
            ["protected_file", "passed"]
        );
        assert_eq!(
            world.sh("cd lib; git show $(git for-each-ref --format='%(refname)' refs/ralph):code; cat code"),
            "more code\ncode"
        );
    }
}

#[test]
fn a_linked_worktree() {
    let prepare = |world: &mut World| {
        world.sh("git worktree add -q -b side ../linked");
        world.repo = world.root.join("linked");
    };
    in_each_housing(prepare, ":", |world| {
        assert_eq!(
            world.sh("git -C ../repo status --porcelain --branch"),
            "## main"
        )
    });
}

#[test]
fn a_shallow_clone() {
    let prepare = |world: &mut World| {
        world
            .write("second", "")
            .commit()
            .sh("git clone -q --depth 1 file://$PWD ../shallow");
        world.repo = world.root.join("shallow");
    };
    in_each_housing(prepare, ":", |world| {
        assert_eq!(world.sh("git rev-list --count HEAD"), "3")
    });
}

#[test]
fn no_commit_yet() {
    let prepare = |world: &mut World| {
        drop(world.sh(
            "rm -rf .git README .gitignore check.sh; git init -q; echo \"checks = ['! test -e broken']\" >ralph.toml",
        ))
    };
    in_each_housing(prepare, ":", |world| {
        assert_eq!(world.sh("git rev-list --count HEAD"), "2")
    });
}

#[test]
fn other_object_and_ref_formats() {
    for option in ["--object-format=sha256", "--ref-format=reftable"] {
        let prepare = |world: &mut World| {
            // Older versions of git have no reftable.
            world.sh(&format!(
                "rm -rf .git; git init -q {option} || git init -q; git config core.splitIndex true"
            ));
            world
                .write(
                    ".git/hooks/pre-commit",
                    "#!/bin/sh\ngit diff --cached --name-only | grep -q txt\n",
                )
                .commit();
        };
        in_each_housing(prepare, ":", |world| {
            drop(world.sh("git fsck --no-dangling"))
        });
    }
}

#[test]
#[ignore = "needs tests/run"]
fn commits_are_signed_with_a_key_that_agents_cannot_read() {
    let world = World::new(1);
    world.sh("git config gpg.format ssh; git config user.signingKey ~/.ssh/key; git config commit.gpgsign true");
    world
        .agent("cat ~/.ssh/key >stolen; claim")
        .ralph("loop")
        .exits(2)
        .says("cannot be signed");
    world.sh("mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key");
    world.ralph("loop").exits(0);
    assert!(
        world
            .sh("git cat-file commit HEAD")
            .contains("SSH SIGNATURE")
            && world.read("stolen").is_empty()
    );
}

#[test]
fn a_separate_git_directory() {
    let prepare = |world: &mut World| {
        drop(world.sh("git init -q --separate-git-dir ../out/../elsewhere.git"))
    };
    in_each_housing(prepare, ":", |world| {
        assert!(world.has("S1.txt") && world.has("../home/.gitconfig"))
    });
}
