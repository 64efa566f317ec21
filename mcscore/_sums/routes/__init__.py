"""The ways to do a sum. Each lays the samples out and runs its kernel."""
