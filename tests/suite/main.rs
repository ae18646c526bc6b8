//! Every test, in one binary.

mod attribute;
mod checker;
mod cli;
mod exactly_once;
mod layers;
mod log;
mod manual;
mod memory;
mod newcomer;
mod outside;
mod postgres;
mod redis;
mod service;
mod strain;
mod support;
mod timing;
mod transactions;
mod turns;
mod zookeeper;
