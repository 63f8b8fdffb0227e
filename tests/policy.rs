//! Policies as text.

use commitwait::Policy;

// These are the limits that docs/limits.md states.
const MAX_NAME_BYTES: usize = 1024;
const MAX_TEXT_BYTES: usize = 64 * 1024;
const MAX_DEPTH: usize = 32;
const MAX_LISTS: usize = 1024;

fn error(text: &str) -> String {
    text.parse::<Policy>().unwrap_err().to_string()
}

#[test]
fn a_policy_survives_printing_and_parsing() {
    let pieces =
        ["a", "Z", "7", "_", "$", "-", "\"", " ", ",", "(", "*", "é", "\n", "any", "FIRST"];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let names: Vec<String> = (0..rng.usize(1..4))
            .map(|_| (0..rng.usize(..4)).map(|_| pieces[rng.usize(..pieces.len())]).collect())
            .collect();
        let count = rng.usize(1..5);
        let policy =
            if rng.bool() { Policy::any(count, &names) } else { Policy::first(count, &names) };
        let policy = policy.unwrap();
        assert_eq!(policy.to_string().parse().as_ref(), Ok(&policy));

        // Nor does any other arrangement of these pieces panic.
        if let Ok(policy) = names.concat().parse::<Policy>() {
            assert_eq!(policy.to_string().parse(), Ok(policy));
        }
    }
    assert_eq!(Policy::none().to_string(), "");
}

#[test]
fn a_name_that_needs_quotes_is_shown_with_them() {
    for (text, fix) in [
        ("node-1", "\"node-1\""),
        ("FIRST 2 (s1, db.example.com , s2)", "\"db.example.com\""),
        ("ANY 1 (s1, 10.0.0.1)", "\"10.0.0.1\""),
        ("1node", "\"1node\""),
        ("ANY 1 (s1, any)", "\"any\""),
        ("first-node, b", "\"first-node\""),
        ("'a'", "\"a\""),
    ] {
        assert!(error(text).ends_with(&format!("needs double quotes: {fix}")), "{}", error(text));
    }
}

#[test]
fn other_mistakes_say_what_was_expected_and_where() {
    for (text, message) in [
        ("ANY (a)", "5: found \"(\", expected the number of standbys"),
        ("ANY 1 a", "7: found \"a\", expected the names in parentheses"),
        ("ANY 1 (é", "9: the text ends, expected a comma or a closing parenthesis"),
        ("2 a, b", "3: found \"a\", expected a comma, or names in parentheses"),
        ("a b", "3: found \"b\", expected a comma"),
        ("a,,b", "3: found \",\", expected a name"),
        ("a, \"b", "4: this quote is never closed; write \"\" for a quote inside a name"),
    ] {
        assert_eq!(error(text), format!("invalid policy at character {message}"));
    }
}

#[test]
fn a_count_does_not_wrap() {
    assert_eq!("2147483647 (a)".parse::<Policy>().unwrap().count(), 2_147_483_647);
    for text in ["0 (a)", "2147483648 (a)", "4294967297 (a)", "18446744073709551617 (a)"] {
        assert!(error(text).contains("must be from 1 to 2147483647"), "{text}");
    }
    assert!(Policy::any(0, ["a"]).is_err() && Policy::first(1 << 31, ["a"]).is_err());
}

#[test]
fn limits_are_refused_only_once_passed() {
    let name = "n".repeat(MAX_NAME_BYTES);
    assert!(name.parse::<Policy>().is_ok());
    assert!(error(&format!("a, {name}n")).ends_with("4: a name is over 1024 bytes"));

    let padded = format!("a{}", " ".repeat(MAX_TEXT_BYTES - 1));
    assert!(padded.parse::<Policy>().is_ok());
    assert!(error(&(padded + " ")).contains("over 65536 bytes"));
    // It would not parse again once printed with a space after each comma.
    assert!(error(&["a"; 30_000].join(",")).contains("over 65536 bytes"));
    assert!(Policy::any(1, std::iter::repeat("a")).is_err());
    assert!(Policy::any(1, [""; 0]).unwrap_err().to_string().contains("lists no standby"));
}

fn parse(text: &str) -> Policy {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn and_binds_tighter_than_or_and_the_grouping_of_a_chain_is_lost() {
    let [a, b, c] = ["a", "b", "c"].map(|name| Policy::any(1, [name]).unwrap());
    let and = |x: &Policy, y: &Policy| x.clone().and(y.clone()).unwrap();
    let or = |x: &Policy, y: &Policy| x.clone().or(y.clone()).unwrap();
    let of = |count, operands: &[&Policy]| Policy::of(count, operands.iter().copied().cloned());
    for (text, built, printed) in [
        ("A or B and C", or(&a, &and(&b, &c)), "A OR B AND C"),
        ("(A Or B)aNd\r\n\tC\n", and(&or(&a, &b), &c), "(A OR B) AND C"),
        ("A AND (B AND C)", and(&and(&a, &b), &c), "A AND B AND C"),
        ("((A))", a.clone(), "A"),
        ("2of(A OR B,(C),A)", of(2, &[&or(&a, &b), &c, &a]).unwrap(), "2 OF (A OR B, C, A)"),
        ("1 OF (A) AND B", and(&of(1, &[&a]).unwrap(), &b), "1 OF (A) AND B"),
    ] {
        let expand = |text: &str| {
            let text = text.replace("AND", "&").replace('A', "ANY 1 (a)").replace('&', "AND");
            text.replace('B', "ANY 1 (b)").replace('C', "ANY 1 (c)")
        };
        assert_eq!(parse(&expand(text)), built);
        assert_eq!(built.to_string(), expand(printed));
    }
}

#[test]
fn the_new_keywords_are_still_names() {
    assert_eq!(parse("and, OR, of"), Policy::first(1, ["and", "OR", "of"]).unwrap());
    assert_eq!(parse("2, of"), Policy::first(1, ["2", "of"]).unwrap());
    let text = "ANY 1 (and) AND FIRST 1 (or, of)";
    assert_eq!(parse(text).to_string(), text);
    assert_eq!(Vec::from_iter(parse(text).names()), ["and", "or", "of"]);
}

#[test]
fn an_error_in_an_expression_points_at_its_place() {
    // The fault is at the `^`.
    for (marked, words) in [
        ("ANY 1 (a) AND ^", "the text ends, expected an operand"),
        ("ANY 1 (a) AND ^b", "expected an operand, such as ANY 1 (a, b)"),
        ("ANY 1 (a) OR ^OR ANY 1 (b)", "expected an operand"),
        ("ANY 1 (a) AND ^2 (b, c)", "expected an operand"),
        ("ANY 1 (a) ^XOR ANY 1 (b)", "expected AND, OR or the end"),
        ("ANY 1 (a) ^\"and\" ANY 1 (b)", "expected AND, OR or the end"),
        ("2 (a, b) ^AND ANY 1 (c)", "begins with ANY or FIRST"),
        ("a ^AND b", "an operand of AND or OR is a list"),
        ("(^a, b)", "expected an operand"),
        ("(ANY 1 (é) OR ANY 1 (b)^", "expected AND, OR or a closing parenthesis"),
        ("2 OF (^a, b)", "expected an operand"),
        ("1 OF (^)", "expected an operand"),
        ("1 OF ^ANY 1 (a)", "expected the operands in parentheses"),
        ("1 OF (ANY 1 (a) ^ANY 1 (b))", "expected AND, OR, a comma or a closing parenthesis"),
        ("^0 OF (ANY 1 (a))", "at least 1"),
        ("ANY 1 (a) OR ^3 OF (ANY 1 (a), ANY 1 (b))", "the number of operands, which is 2"),
        ("ANY 1 (a) AND ANY ^0 (b)", "from 1 to 2147483647"),
        ("ANY 1 (a) AND ANY 1 (node^-1)", "needs double quotes: \"node-1\""),
    ] {
        let error = marked.replace('^', "").parse::<Policy>().expect_err(marked);
        assert_eq!(error.offset(), marked.find('^'), "{marked}: {error}");
        assert!(error.to_string().contains(words), "{marked}: {error}");
    }
}

#[test]
fn the_empty_policy_is_no_operand() {
    let (a, none) = (parse("a"), Policy::none());
    for built in [a.clone().and(none.clone()), none.clone().or(a.clone()), Policy::of(1, [a, none])]
    {
        assert!(built.unwrap_err().to_string().contains("the empty policy"));
    }
}

#[test]
fn nesting_is_refused_only_past_its_limit() {
    let nested = |open: &str, depth| open.repeat(depth - 1) + "ANY 1 (a)" + &")".repeat(depth - 1);
    for open in ["(", "1 OF (", "ANY 1 (b) OR ANY 1 (c) AND (", "1 OF (ANY 1 (b) OR ANY 1 (c) AND "]
    {
        let deepest = parse(&nested(open, MAX_DEPTH));
        assert_eq!(parse(&deepest.to_string()), deepest);
        assert!(error(&nested(open, MAX_DEPTH + 1)).contains("nested over 32 deep"));
    }
    let endless = "(".repeat(MAX_TEXT_BYTES).parse::<Policy>().unwrap_err();
    assert_eq!(endless.offset(), Some(MAX_DEPTH));

    let deepest = parse(&nested("1 OF (", MAX_DEPTH));
    let either = deepest.clone().or(deepest.clone()).unwrap();
    for deeper in [Policy::of(1, [deepest.clone()]), either.and(deepest)] {
        assert!(deeper.unwrap_err().to_string().contains("nested over 32 deep"));
    }
}

#[test]
fn an_expression_is_refused_only_past_its_limits_on_lists_and_length() {
    let chain = |lists| vec!["ANY 1 (a)"; lists].join(" OR ");
    let widest = parse(&chain(MAX_LISTS));
    assert!(error(&chain(MAX_LISTS + 1)).contains("over 1024 lists"));
    for wider in [widest.and(parse("a")), Policy::of(1, std::iter::repeat(parse("a")))] {
        assert!(wider.unwrap_err().to_string().contains("over 1024 lists"));
    }
    let long = Policy::any(1, vec!["a"; 15_000]).unwrap();
    assert!(long.clone().and(long).unwrap_err().to_string().contains("over 65536 bytes"));
}

#[test]
fn a_name_has_one_vote_and_a_wildcard_has_unknown_members() {
    let twice = parse("ANY 2 (a, A, b)");
    assert!(!twice.is_satisfied_by(["a", "A"]) && twice.is_satisfied_by(["A", "B"]));
    assert!(!twice.is_satisfiable_without(["b"]));

    let open = parse("ANY 2 (a, *) AND FIRST 1 (a, b)");
    assert!(!open.is_satisfied_by(["a", "*"]) && open.is_satisfied_by(["b", "x"]));
    assert!(
        open.is_satisfiable_without(["a", "*", "x"]) && !open.is_satisfiable_without(["a", "b"])
    );
    assert_eq!(open.fault_tolerance(open.names()), Some(0..=0));

    let none = Policy::none();
    assert!(none.is_satisfied_by([""; 0]) && none.is_satisfiable_without(["a"]));
    assert_eq!(none.fault_tolerance(["a", "b"]), Some(2..=2));
}

#[test]
fn the_tolerance_of_a_large_change_of_members_is_exact() {
    let zones = |from: usize| {
        let zone = |zone| Policy::any(51, (from..from + 100).map(|i| format!("z{zone}_{i}")));
        Policy::of(2, (0..3).map(|index| zone(index).unwrap())).unwrap()
    };
    let joint = zones(0).and(zones(10)).unwrap();
    assert_eq!(joint.fault_tolerance(joint.names()), Some(99..=99));
}

#[test]
fn the_tolerance_of_a_tangle_is_given_as_bounds() {
    // Its exact answer is the smallest vertex cover of a random graph.
    let mut rng = fastrand::Rng::with_seed(1);
    for (names, edges) in [(120, 400), (1000, MAX_LISTS)] {
        let edge = |_| {
            let one = rng.usize(..names);
            Policy::any(2, [one, (one + rng.usize(1..names)) % names].map(|i| i.to_string()))
                .unwrap()
        };
        let tangle = Policy::of(1, (0..edges).map(edge)).unwrap();
        let range = tangle.fault_tolerance(tangle.names()).unwrap();
        assert!(range.start() < range.end() && *range.end() < names, "{range:?}");
    }
}
