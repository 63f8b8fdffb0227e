//! A network of channels, which loses the messages that it is told to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use raft::prelude::Message;
use tokio::sync::mpsc::UnboundedSender;

use crate::driver::Request;

#[derive(Clone, Default)]
pub(crate) struct Network(Arc<Mutex<Routes>>);

#[derive(Default)]
struct Routes {
    inboxes: HashMap<u64, UnboundedSender<Request>>,
    loses: Option<Filter>,
}

type Filter = Box<dyn Fn(&Message) -> bool + Send>;

impl Network {
    pub(crate) fn join(&self, id: u64, inbox: UnboundedSender<Request>) {
        self.0.lock().unwrap().inboxes.insert(id, inbox);
    }

    pub(crate) fn send(&self, messages: Vec<Message>) {
        let Routes { inboxes, loses } = &*self.0.lock().unwrap();
        for message in messages {
            let lost = loses.as_ref().is_some_and(|loses| loses(&message));
            if let Some(inbox) = inboxes.get(&message.to).filter(|_| !lost) {
                let _ = inbox.send(Request::Step(Box::new(message)));
            }
        }
    }

    /// Drops the messages that match `which` from now on, and no others.
    pub(crate) fn lose(&self, which: impl Fn(&Message) -> bool + Send + 'static) {
        self.0.lock().unwrap().loses = Some(Box::new(which));
    }

    pub(crate) fn isolate(&self, id: u64) {
        self.lose(move |message| message.from == id || message.to == id);
    }

    pub(crate) fn heal(&self) {
        self.lose(|_| false);
    }
}
