//! Answers other replicas' requests.

use openraft::Snapshot;
use openraft::raft::AppendError;
use openraft::vote::RaftLeaderId;

use super::message::{Body, Message, Reply, Request};
use super::replica::Change;
use super::shared::Handle;
use super::types::{ReplicaId, Vote};
use super::{Group, Raft};
use crate::Link;

/// Is sent when dropped, so that a replica which restarts keeps nobody waiting.
struct OwedReply {
    shared: Handle,
    link: Link,
    number: u64,
    reply: Option<Reply>,
}

impl Drop for OwedReply {
    fn drop(&mut self) {
        let reply = self.reply.take().unwrap_or(Reply::Absent);
        self.shared
            .borrow()
            .send(&self.link, self.number, Body::Reply(reply));
    }
}

impl Group {
    pub fn receive(&mut self, link: Link, message: Message) {
        let Message {
            generation,
            from,
            number,
            body,
        } = message;
        let mut shared = self.shared.borrow_mut();
        let is_kin = generation == shared.generation;

        let refusal = match body {
            Body::Reply(reply) => {
                if let (Reply::Stranger, true) = (&reply, is_kin) {
                    shared.strangers.insert(from.node, from);
                    self.is_stale = true;
                }
                if let Some((_, answer)) = shared.unanswered.remove(&number).filter(|_| is_kin) {
                    let _ = answer.send(reply);
                }
                return;
            }
            Body::Resigned => {
                shared.leader.take_if(|(_, via)| via.peer() == from.node);
                self.is_stale = true;
                return;
            }
            Body::Leaderless => {
                drop(shared);
                self.help_leaderless();
                return;
            }
            Body::Request(to, _) if is_kin && to != shared.id => Reply::Stranger,
            Body::Request(_, request) => match self.raft.clone().filter(|_| is_kin) {
                Some(raft) => {
                    drop(shared);
                    return self.serve(raft, link, from, number, request);
                }
                None => Reply::Absent,
            },
        };
        shared.send(&link, number, Body::Reply(refusal));
    }

    fn serve(&mut self, raft: Raft, link: Link, from: ReplicaId, number: u64, request: Request) {
        match &request {
            Request::Append(append) => self.hear_leader(append.vote, &link),
            Request::Fill(vote, _) | Request::Install(vote, ..) => self.hear_leader(*vote, &link),
            Request::Transfer(transfer) => {
                self.lose_leader(*transfer.from_leader().leader_id().node_id(), true)
            }
            Request::PreVote(_) | Request::Vote(_) => {
                // A leader that asks for votes has stopped leading.
                self.lose_leader(from, false);
                if matches!(request, Request::Vote(_)) {
                    self.let_candidate_finish();
                }
                if self.leads() {
                    self.announce();
                } else if self.leader().is_none() {
                    self.drop_lease();
                }
            }
        }

        let has_leader = self.leader().is_some();
        let mut owed = OwedReply {
            shared: self.shared.clone(),
            link,
            number,
            reply: None,
        };
        self.spawn(async move {
            owed.reply = answer(&raft, &owed.shared, request, has_leader).await;
            drop(owed);
        });
    }

    fn hear_leader(&mut self, vote: Vote, link: &Link) {
        let mut shared = self.shared.borrow_mut();
        let known = shared.leader.as_ref().map(|(vote, via)| (*vote, via.id()));

        if known != Some((vote, link.id()))
            && Some(vote) >= shared.vote
            && Some(vote) >= known.map(|known| known.0)
        {
            shared.leader = Some((vote, link.clone()));
            self.is_stale = true;
        }

        // The leader may take in an incarnation that is newer than the one known here.
        if shared.leader.is_some() {
            shared.strangers.clear();
        }
    }

    /// After a hand-over, the chosen replica gets a head start.
    fn lose_leader(&mut self, leader: ReplicaId, is_hand_over: bool) {
        let mut shared = self.shared.borrow_mut();

        if shared
            .leader
            .take_if(|(vote, _)| *vote.leader_id().node_id() == leader)
            .is_some()
        {
            self.is_stale = true;
            self.defers_campaign = is_hand_over;
        }
    }
}

async fn answer(raft: &Raft, shared: &Handle, request: Request, has_leader: bool) -> Option<Reply> {
    Some(match request {
        Request::Append(append) => match raft.append_entries(append).await.ok()? {
            Ok(matched) => Reply::Appended(matched),
            Err(AppendError::Conflict { log_id, .. }) => Reply::Conflict(log_id),
            Err(AppendError::HigherVote(vote)) => Reply::Outvoted(vote),
        },
        // A replica that can't reach a leader which others can must not unseat it.
        Request::PreVote(_) if has_leader => return None,
        Request::PreVote(request) => Reply::Voted(raft.pre_vote(request).await.ok()?),
        Request::Vote(request) => Reply::Voted(raft.vote(request).await.ok()?),
        Request::Transfer(request) => {
            let handled =
                tokio::time::timeout(super::HAND_OVER_TIME, raft.handle_transfer_leader(request));
            Reply::Transferred(handled.await.ok()?.ok()?)
        }
        Request::Fill(_, piece) => {
            if let Some(piece) = piece {
                let signed = shared.borrow_mut().store(Change::Fill(piece));
                signed.await.ok()?;
            }
            Reply::Filled(shared.borrow().progress.clone())
        }
        Request::Install(vote, meta, state) => {
            let installed = raft.install_full_snapshot(
                vote,
                Snapshot {
                    meta,
                    snapshot: state,
                },
            );
            Reply::Installed(installed.await.ok()?.vote)
        }
    })
}
