/** A transactional outbox and inbox on PostgreSQL 13 or later, through Effect's `SqlClient`. */
export * as Inbox from "./Inbox.ts"
export { MigrationError } from "./MigrationError.ts"
export * as Outbox from "./Outbox.ts"
