//! A session that the broker drives for itself, from an async function.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::time::timeout_at;

use super::session::{Event, Reply, Session};
use super::{Client, Error, Mailbox, QueueEntry, Socket};
use crate::queue::{Call, Inbox, Notice};

pub struct Agent {
    pub session: Session,
    mail: mpsc::UnboundedReceiver<Option<Notice>>,
}

/// `None` asks for a recheck.
struct Sender(mpsc::UnboundedSender<Option<Notice>>);

impl Inbox for Sender {
    fn notify(&self, notice: Notice) {
        let _ = self.0.send(Some(notice));
    }
}

impl Mailbox for Sender {
    fn recheck(&self) {
        let _ = self.0.send(None);
    }
}

impl Agent {
    pub fn new(client: &Client) -> Self {
        let (sender, mail) = mpsc::unbounded_channel();

        Self {
            session: Session::new(client, Arc::new(Sender(sender))),
            mail,
        }
    }

    pub async fn next_event(&mut self) -> Event {
        loop {
            self.session.flush(Socket::KeepsUp);
            if let Some(event) = self.session.next_event() {
                return event;
            }

            self.take_mail().await;
        }
    }

    /// Waits for mail or for the session's deadline. Nothing is lost if it is dropped meanwhile.
    pub async fn take_mail(&mut self) {
        let mail = match self.session.deadline() {
            Some(deadline) => timeout_at(deadline, self.mail.recv()).await.ok().flatten(),
            None => self.mail.recv().await,
        };
        match mail.flatten() {
            Some(notice) => self.session.handle_notice(notice),
            None => self.session.recheck(),
        }
    }

    /// Returns once its publishes are stored, and its settlements are safe.
    pub async fn finish(mut self) {
        self.session.start_closing();
        self.session.flush(Socket::KeepsUp);

        while !self.session.is_settled() {
            self.take_mail().await;
            self.session.flush(Socket::KeepsUp);
        }
    }

    /// Makes a call, passing over any other event that comes before its reply.
    pub async fn call(&mut self, queue: &Arc<QueueEntry>, call: Call) -> Result<Reply, Error> {
        self.session.call(queue, call);
        self.reply().await
    }

    pub async fn reply(&mut self) -> Result<Reply, Error> {
        loop {
            if let Event::Replied(reply) = self.next_event().await {
                return reply;
            }
        }
    }
}
