//! Records what the clients saw, and has stateright check that it is linearizable.

use std::collections::BTreeMap;

use stateright::semantics::{ConsistencyTester, LinearizabilityTester, SequentialSpec};

use crate::Result;

#[derive(Clone, Debug)]
pub(super) enum Operation {
    Set(String),
    Append(String),
    Read,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Outcome {
    Length(usize),
    Value(Option<String>),
}

/// How one key should behave. This shares no code with the service.
#[derive(Clone, Default)]
struct Model(Option<String>);

impl SequentialSpec for Model {
    type Op = Operation;
    type Ret = Outcome;

    fn invoke(&mut self, operation: &Operation) -> Outcome {
        let value = match operation {
            Operation::Read => return Outcome::Value(self.0.clone()),
            Operation::Set(text) => text.clone(),
            Operation::Append(text) => self.0.take().unwrap_or_default() + text,
        };
        Outcome::Length(self.0.insert(value).len())
    }
}

#[derive(Clone, Debug)]
pub(super) enum Event {
    Invoke(Operation),
    Return(Outcome),
}

/// Each key's events, with their clients, in the order in which they happened. A history is
/// linearizable if and only if that of each key is.
#[derive(Clone, Default)]
pub(super) struct History(pub(super) BTreeMap<String, Vec<(usize, Event)>>);

impl History {
    pub(super) fn record(&mut self, key: &str, client: usize, event: Event) {
        self.0.entry(key.to_owned()).or_default().push((client, event));
    }

    pub(super) fn check(&self) -> Result {
        for (key, events) in &self.0 {
            let mut tester = LinearizabilityTester::new(Model::default());
            for (client, event) in events.iter().cloned() {
                match event {
                    Event::Invoke(operation) => tester.on_invoke(client, operation)?,
                    Event::Return(outcome) => tester.on_return(client, outcome)?,
                };
            }
            if !tester.is_consistent() {
                return Err(format!("the history of {key} is not linearizable: {events:?}").into());
            }
        }
        Ok(())
    }
}

#[test]
fn the_checker_rejects_wrong_histories() {
    let append = |client, text: &str| (client, Event::Invoke(Operation::Append(text.into())));
    let length = |client, length| (client, Event::Return(Outcome::Length(length)));
    let read = |client| (client, Event::Invoke(Operation::Read));
    let value = |client, text: &str| (client, Event::Return(Outcome::Value(Some(text.into()))));
    // Each case follows an acknowledged write of "x". It comes with an outcome that is right, and
    // one that is wrong.
    let cases = [
        ("a lost write", vec![append(1, "y")], length(1, 2), length(1, 1)),
        ("a write that counts twice", vec![read(1)], value(1, "x"), value(1, "xx")),
        (
            "a stale read",
            vec![append(1, "y"), length(1, 2), read(2)],
            value(2, "xy"),
            value(2, "x"),
        ),
        (
            "a write that is read and then undone",
            vec![append(1, "y"), read(2), value(2, "xy"), read(3)],
            value(3, "xy"),
            value(3, "x"),
        ),
        (
            "two primaries",
            vec![append(1, "y"), append(2, "z"), length(2, 2)],
            length(1, 3),
            length(1, 2),
        ),
    ];
    for (name, events, right, wrong) in cases {
        let check = |last| {
            let events = [vec![append(0, "x"), length(0, 1)], events.clone(), vec![last]].concat();
            History([("key".to_owned(), events)].into()).check().map_err(|it| it.to_string())
        };
        assert_eq!(check(right), Ok(()), "{name}");
        assert!(check(wrong).is_err_and(|error| error.contains("not linearizable")), "{name}");
    }
}
