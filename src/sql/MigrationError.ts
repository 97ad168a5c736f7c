/** The failure of opening a table. */
import * as Data from "effect/Data"

/** The tables of an Outbox or an Inbox are not what this release can use. Nothing was changed. */
export class MigrationError extends Data.TaggedError("MigrationError")<{
  /**
   * `TooNew`: a later release has migrated them. `TooOld`: they are behind, and `migrate` is false. `NameTaken`: the
   * table is something else. `Missing`: it was dropped. `Failed`: the database refused a migration.
   */
  readonly reason: "TooNew" | "TooOld" | "NameTaken" | "Missing" | "Failed"
  readonly table: string
  readonly message: string
  readonly cause?: unknown
}> {}
