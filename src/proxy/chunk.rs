//! A piece of a reply that has been handed to hyper.

use bytes::{Buf, Bytes};

use crate::budget::{Account, Charge, costs};

/// A response chunk that stays charged to the caller until hyper has written it to the socket.
pub struct Chunk {
    data: Bytes,
    charge: Charge,
}

impl Chunk {
    pub(super) fn new(data: Bytes, account: &Account) -> Self {
        Self { charge: account.charge(costs::queued_piece(data.len())), data }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.data.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.data.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
        self.charge.account().note_delivery();
    }
}
