"""What convert remembers between runs.

    destination        .tfprep/state.json    which files in OUT are ours, and what they were made from
    receipts           .tfprep/receipts/     the outcome for each shard's samples, so that it is written once
    image_cache        in the receipts       where each image is stored, so that it is encoded once
    fingerprint_cache  .tfprep/fingerprints  what each image looks like, so that it is compared once
    drafts             .tfprep/drafts/       images that were prepared as they were compared
    last_run           .tfprep/memory        each sample's digest, class and split
    old_records        the shards            the fallback when the memory file is lost
    lock_file          --lock FILE           each sample's split and each class's id, for git

The last three each give the `Decisions` of `decisions`. `recognition` finds the current samples in those.
"""
