//! Types as write schemas and SQL results describe them: by numeric code.

use super::ColumnType;
use super::column_type::PLAIN_TYPES;
use crate::client::write_api::TypeInfo;

impl TypeInfo {
    pub(crate) fn column_type(&self) -> ColumnType {
        self.known_type()
            .unwrap_or_else(|| ColumnType::Unknown(format!("type code {}", self.code)))
    }

    fn known_type(&self) -> Option<ColumnType> {
        let members = self.sub_types.as_deref().unwrap_or_default();
        let member = |index: usize| members.get(index).map(|info| Box::new(info.column_type()));
        let length = || u32::try_from(self.specified_length?).ok();
        Some(match self.code {
            5 if matches!(self.precision, Some(1..=38)) => {
                let (precision, scale) = (self.precision?, self.scale.unwrap_or(0));
                format!("decimal({precision},{scale})").parse().ok()?
            }
            9 => ColumnType::Char(length()?),
            10 => ColumnType::Varchar(length()?),
            17 => ColumnType::Array(member(0)?),
            18 => ColumnType::Map(member(0)?, member(1)?),
            19 => {
                let named = |info: &TypeInfo| (info.member_name.clone(), info.column_type());
                ColumnType::Struct(members.iter().map(named).collect())
            }
            23 => ColumnType::Vector {
                element: member(0)?,
                dimension: u32::try_from(i32::try_from(self.vector_dimension?).ok()?).ok()?,
            },
            code => PLAIN_TYPES.iter().find(|entry| entry.1 == code)?.2.clone(),
        })
    }
}
