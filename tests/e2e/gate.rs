//! Keeps a model from answering while a test arranges something.

use std::sync::mpsc::{self, Receiver, Sender};

use amp_mesh_tests::eventually;
use amp_mesh_tests::mock::{Mock, Reply, Request};

/// The mock can be asked nothing from the request until its answer.
pub(crate) struct Gate {
    asked: Receiver<Request>,
    reply: Sender<Reply>,
}

impl Gate {
    /// Holds the first request with `text` in its news.
    pub(crate) fn at(mock: &Mock, text: &str) -> Self {
        let ((ask, asked), (reply, replied)) = (mpsc::channel(), mpsc::channel());
        mock.when(text, move |request| {
            let _ = ask.send(request.clone());
            replied.recv().unwrap_or(Reply::Text)
        });
        Self { asked, reply }
    }

    #[track_caller]
    pub(crate) fn await_request(&self) -> Request {
        eventually("the model is asked", || self.asked.try_recv().ok())
    }

    pub(crate) fn answer(self, reply: Reply) {
        self.reply.send(reply).unwrap();
    }
}
