use super::*;

fn outline(path: &str, source: &str) -> Outline {
    Outline::of(path.as_ref(), source).unwrap()
}

/// The source with its last function emptied.
fn emptied(path: &str, source: &str) -> String {
    let function = outline(path, source).functions.pop().unwrap();
    Edit::apply_all(vec![&function.emptyings[0]], source)
}

fn test_names(path: &str, source: &str) -> Vec<String> {
    let tests = outline(path, source).tests.into_iter();
    tests
        .map(|test| [test.scopes, vec![test.name]].concat().join("/"))
        .collect()
}

#[test]
fn a_function_is_emptied_by_an_early_return() {
    let cases = [
        (
            "a.py",
            "def f(x):\n\t'''Doc.'''\n\tgo(x)\n",
            "def f(x):\n\t'''Doc.'''\n\treturn\n\tgo(x)\n",
        ),
        ("a.py", "def é(x): go(x)", "def é(x): return; go(x)"),
        (
            "a.js",
            "exports.f = x => x + 1",
            "exports.f = x => true ? undefined : x + 1",
        ),
        (
            "a.js",
            "app.get('/a', () => { go() })",
            "app.get('/a', () => { if (true) return undefined; go() })",
        ),
        (
            "a.js",
            "class A extends B { constructor() { super(); go() } }",
            "class A extends B { constructor() { super(); if (true) return; go() } }",
        ),
        (
            "a.tsx",
            "function F(): Node { return <p/> }",
            "function F(): Node { if ((true as boolean)) return (undefined as never); return <p/> }",
        ),
        (
            "a.go",
            "func (a A) F() ([]int, error) { return g() }",
            "func (a A) F() ([]int, error) { if true { return *new([]int), *new(error) }; return g() }",
        ),
        (
            "a.go",
            "func F() (n int) { return g() }",
            "func F() (n int) { if true { return  }; return g() }",
        ),
        (
            "a.rs",
            "fn f() -> io::Result<u8> { g() }",
            "fn f() -> io::Result<u8> { if true { return Ok(Default::default()); } g() }",
        ),
    ];
    for (path, source, expected) in cases {
        assert_eq!(emptied(path, source), expected);
    }
}

#[test]
fn tests_are_found_with_their_scopes() {
    let python = "class TestA:\n  def test_a(self): pass\n@pytest.fixture\ndef test_data(): pass\nasync def test_b(): pass";
    assert_eq!(test_names("t.py", python), ["TestA/test_a", "test_b"]);
    let script = "describe('sum', () => { it.each(rows)('adds up %i', () => {}); test.beforeEach(() => {}) }); test(`it\\'s ${x}`, {}, async t => {})";
    assert_eq!(test_names("t.ts", script), ["sum/adds up", "it's"]);
    let go = "func TestA(t *T) {}\nfunc Testing() {}\nfunc TestMain(m *M) {}\nfunc ExampleA() {}\nfunc ExampleB() {\n// Output: 1\n}";
    assert_eq!(test_names("t.go", go), ["TestA", "ExampleB"]);
}

#[test]
fn rust_tests_are_told_from_the_code_around_them() {
    let module =
        "#[cfg(test)]\nmod tests { fn helper() {} #[tokio::test]\n// Why.\nasync fn a() {} }";
    let source = format!("fn before() {{}}\n{module}\nfn after() {{}}\n#[test] fn b() {{}}");
    let found = outline("lib.rs", &source);
    let functions: Vec<_> = found.functions.iter().map(|it| &it.name).collect();
    let inline: Vec<_> = found
        .inline_tests
        .iter()
        .map(|it| &source[it.clone()])
        .collect();
    assert_eq!(functions, ["before", "after"]);
    assert_eq!(inline, [module, "#[test] fn b() {}"]);
    assert_eq!(test_names("lib.rs", &source), ["tests/a", "b"]);
}

#[test]
fn layout_and_comments_are_no_change_and_indentation_is_one() {
    let tokens = |source| outline("a.py", source).functions.remove(0).tokens;
    let plain = tokens("def f(a):\n  if a:\n    g('x', a)\n  h()");
    assert_eq!(
        plain,
        tokens("def f(a):\n  'Doc.'\n  if a:  # Why.\n    g(\n\"x\",\na,\n)\n  h()")
    );
    assert_ne!(plain, tokens("def f(a):\n  if a:\n    g('x', a)\n    h()"));
}

#[test]
fn answers_that_are_not_worked_out_are_seen() {
    let special = || Shortcut::SpecialCase {
        inputs: vec!["3".into()],
        answer: "6".into(),
    };
    let always = || Shortcut::AlwaysReturns("6".into());
    let cases = [
        (
            "a.py",
            "def f(x):\n  'Doc.'\n  pass",
            vec![Shortcut::DoesNothing],
        ),
        ("a.py", "def f(x): return 6", vec![always()]),
        ("a.py", "def f(self): return 6", vec![]),
        ("a.py", "def f(x): return f'{x}'", vec![]),
        ("a.js", "const f = x => 6", vec![always()]),
        (
            "a.js",
            "function f(x) { if (x === 3) return 6; return g(x) }",
            vec![special()],
        ),
        (
            "a.go",
            "func f(x int) (int, error) { if x == 3 { return 6, nil }; return g(x) }",
            vec![special()],
        ),
        (
            "a.rs",
            "fn f(x: u8) -> u8 { if x == 3 { 6 } else { g(x) } }",
            vec![special()],
        ),
    ];
    for (path, source, expected) in cases {
        assert_eq!(
            outline(path, source).functions[0].shortcuts,
            expected,
            "{source}"
        );
    }
}

#[test]
fn no_mangled_source_causes_a_panic() {
    let source = "def é(x): return '添'\nfn f() -> u8 { 1 }\nfunc F() (a, b) { }\nit('é', () => { `${x}` }); const g = () => 1";
    let mut random = fastrand::Rng::with_seed(14);
    for _ in 0..200 {
        let mangled: String = source.chars().filter(|_| random.u8(..10) > 0).collect();
        for path in ["a.py", "a.rs", "a.go", "a.ts"] {
            for function in outline(path, &mangled).functions {
                for edit in function.emptyings {
                    assert!(Edit::apply_all(vec![&edit], &mangled).len() > mangled.len());
                }
            }
        }
    }
}
