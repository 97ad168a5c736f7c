// One file, so that the package is packed and installed once.
import { describe } from "@effect/vitest"
import { beforeAll } from "vitest"
import { packedPackage } from "../../support/package.ts"
import { changeTests } from "./change.ts"
import { inputTests } from "./input.ts"
import { readTests } from "./read.ts"
import { scaleTests } from "./scale.ts"
import { testsIn } from "./shell.ts"
import { statusTests } from "./status.ts"
import { usageTests } from "./usage.ts"

const { installInNewProject, tarball } = packedPackage()

let project
beforeAll(async () => void (project = await installInNewProject("on-call", tarball, { peer: false })))

const inShell = testsIn(() => project)

describe.concurrent("the installed command", () => {
  for (const register of [usageTests, statusTests, readTests, changeTests, inputTests]) register(inShell)
})

describe("the installed command with 100,000 dead letters", () => scaleTests(inShell))
