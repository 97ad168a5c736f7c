// The tables. This is a stored format: a released migration never changes, and a change is a new one at the end.
import type { Names } from "./names.ts"

export type Component = "outbox" | "inbox"

type Migration = (names: Names) => ReadonlyArray<string>

const versions = (names: Names): string => `CREATE TABLE ${names.beside("migrations")} (
  version integer PRIMARY KEY,
  component text NOT NULL,
  applied_at timestamptz NOT NULL DEFAULT now()
)`

const outbox1: Migration = (names) => [
  versions(names),
  // `envelope` is json and not jsonb, which cannot hold the NUL that an id or a routing key may have.
  `CREATE TABLE ${names.table} (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  not_before timestamptz NOT NULL DEFAULT '-infinity',
  set_aside_at timestamptz,
  attempts integer NOT NULL DEFAULT 0,
  error text,
  destination text COLLATE "C" NOT NULL,
  kind text NOT NULL,
  topology text COLLATE "C",
  envelope json NOT NULL,
  headers bytea NOT NULL,
  body bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000)`,
  `CREATE INDEX ${names.index("waiting")} ON ${names.table} (destination, not_before, id)
  WHERE set_aside_at IS NULL`,
  `CREATE INDEX ${names.index("set_aside")} ON ${names.table} (id)
  WHERE set_aside_at IS NOT NULL`,
  // `hash` is not unique, or two transactions that are the first to use a definition would wait for each other.
  `CREATE TABLE ${names.beside("topologies")} (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  hash text COLLATE "C" NOT NULL,
  topology json NOT NULL
)`,
  `CREATE INDEX ${names.index("hash")} ON ${names.beside("topologies")} (hash)`
]

const inbox1: Migration = (names) => [
  versions(names),
  `CREATE TABLE ${names.table} (
  queue text COLLATE "C" NOT NULL,
  key text COLLATE "C" NOT NULL,
  handled_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (queue, key)
)`,
  `CREATE INDEX ${names.index("handled_at")} ON ${names.table} (handled_at)`
]

const migrations: Readonly<Record<Component, ReadonlyArray<Migration>>> = { outbox: [outbox1], inbox: [inbox1] }

/** The statements of each version, from version 1. The last of each records it. */
export const migrationsOf = (component: Component, names: Names): ReadonlyArray<ReadonlyArray<string>> =>
  migrations[component].map((migration, index) => [
    ...migration(names),
    `INSERT INTO ${names.beside("migrations")} (version, component) VALUES (${index + 1}, '${component}')`
  ])
