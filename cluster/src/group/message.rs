//! What the replicas of a group send each other.

use std::io;

use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};

use super::types::{Carrier, LogId, Meta, Payload, ReplicaId, Types, Vote, payloads};
use crate::Frame;

#[derive(Serialize, Deserialize)]
pub struct Message {
    pub(super) generation: u64,
    pub(super) from: ReplicaId,
    /// Pairs a reply with its request.
    pub(super) number: u64,
    pub(super) body: Body,
}

#[derive(Serialize, Deserialize)]
pub enum Body {
    #[serde(rename = "q")]
    Request(ReplicaId, Request),
    #[serde(rename = "r")]
    Reply(Reply),
    /// The sender no longer leads, though its link stays open.
    Resigned,
    /// The sender has no leader, and is not about to campaign.
    Leaderless,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    #[serde(rename = "a")]
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// A piece of the leader's state. With none, it only asks for the progress so far.
    Fill(Vote, Option<Payload>),
    Install(Vote, Meta, Bytes),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    #[serde(rename = "a")]
    Appended(Option<LogId>),
    Conflict(LogId),
    Outvoted(Vote),
    Voted(VoteResponse<Types>),
    Transferred(TransferLeaderResponse<Types>),
    Filled(super::Progress),
    Installed(Vote),
    /// The node has another replica than the one that was asked.
    Stranger,
    /// The node has no replica running just now.
    Absent,
}

impl Carrier for Message {
    fn payloads(&mut self) -> Vec<&mut Payload> {
        match &mut self.body {
            Body::Request(_, Request::Append(append)) => payloads(&mut append.entries),
            Body::Request(_, Request::Fill(_, payload)) => payload.iter_mut().collect(),
            _ => Vec::new(),
        }
    }
}

impl Message {
    pub fn parse(frame: Frame) -> io::Result<Self> {
        Self::decode(frame)
    }

    /// The answer of a node that has no replica to give this to, if one is awaited.
    pub fn bounce(self) -> Option<Frame> {
        let Body::Request(to, _) = self.body else {
            return None;
        };

        let body = Body::Reply(Reply::Absent);
        Some(
            Self {
                from: to,
                body,
                ..self
            }
            .encode(),
        )
    }
}
