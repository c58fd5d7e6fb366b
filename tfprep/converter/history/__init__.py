"""What convert remembers between runs.

    destination   .tfprep/state.json  which files in OUT are ours, and what they were made from
    receipts      .tfprep/receipts/   what became of each shard's samples, so that the shard is written once
    image_cache   in the receipts     where each image is stored, so that it is encoded once
    last_run      .tfprep/memory      each sample's split and digest, and the source's folders and links
    lock_file     --lock FILE         each sample's split and each class's id, for git

`assignments` holds what the last two both give. All of them know a sample by its `digests`.
"""
