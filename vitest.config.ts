import { defineConfig } from "vitest/config"

export default defineConfig({
  ssr: { resolve: { conditions: ["effect-rabbitmq-source", "node"] } },
  test: {
    globalSetup: "test/support/globalSetup.ts",
    // Most tests wait on the broker, so even two cores keep three files busy.
    maxWorkers: 3,
    // Hooks start and end servers, and install and remove whole projects, on a machine that other files keep busy.
    hookTimeout: 300_000,
    projects: [
      {
        extends: true,
        test: { name: "quick", include: ["test/**/*.test.ts"], exclude: ["test/slow/**"], testTimeout: 60_000 }
      },
      { extends: true, test: { name: "slow", include: ["test/slow/**/*.test.ts"], testTimeout: 300_000 } }
    ]
  }
})
